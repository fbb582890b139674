"""Shows the result of publishing or yanking, as text and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from gpuwheel.cli import output
from gpuwheel.cli.reports.fleet import show_fleet_table
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.publish import FileResult, PublishReport
from gpuwheel.pipeline.yank import YankReport
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.gates import GATES, Refusal

_HEADING = ("target", "file", "tests", "result")
_STATUS_TEXTS = {
    "new": "not sent",
    "published": "published",
    "present": "already there",
    "kept": "other bytes kept",
}


def show_publish_report(report: PublishReport, *, as_json: bool) -> None:
    """Print why nothing was published, or else a table of the files."""
    if report.refusals:
        show_refusals(report.refusals)
        return
    if not report.files:  # This shard had no cell.
        return
    output.show_table([_HEADING, *_rows(report)], err=as_json)
    show_held([report])


def show_fleet_uploads(report: FleetReport[PublishReport], *, as_json: bool) -> None:
    """Print why any package was refused, and then one table of the files of all."""
    for package in report.packages:
        if package.report:
            show_refusals(package.report.refusals, package.name)
    show_fleet_table(report, _HEADING, _rows, as_json=as_json)
    show_held(report.reports)


def _rows(report: PublishReport) -> list[tuple[str, ...]]:
    if report.refusals:
        return [("", "", "", "REFUSED")]
    rows: list[tuple[str, ...]] = []
    for file in report.files:
        rows.append(
            (file.target, file.artifact.name, _tests_text(file.artifact), file_result(file))
        )
    for wheel in report.left_out:
        rows.append(("", wheel.name, "", wheel.reason))
    return rows


def show_held(reports: Sequence[PublishReport]) -> None:
    """Say which targets got only a dry run."""
    for target in dict.fromkeys(target for report in reports for target in report.held):
        output.say(
            f"a dry run for {target}: its conditions do not hold "
            "(--skip-gate when publishes anyway)"
        )


def show_refusals(refusals: Sequence[Refusal], package: str = "") -> None:
    """Print each refusal. A fix that several in a row share is shown once, after the last."""
    if not refusals:
        return
    for refusal, following in zip(refusals, [*refusals[1:], None], strict=True):
        if following and following.fix == refusal.fix:
            output.fail(refusal.message)
        else:
            output.fail(refusal.message, refusal.fix)
    gates = dict.fromkeys(refusal.gate for refusal in refusals if refusal.gate in GATES)
    text = f"Nothing of {package} was published." if package else "Nothing was published."
    if gates:
        text += f" To publish in spite of this, pass --skip-gate {','.join(gates)}."
    output.say(text)


def file_result(file: FileResult) -> str:
    """Return what became of a file, in a few words."""
    if file.status == "new" and file.is_dry_run:
        return "would be sent"
    return _STATUS_TEXTS[file.status]


def _tests_text(artifact: Artifact) -> str:
    if not artifact.suites:
        return "untested" if artifact.is_wheel else ""
    if artifact.tested_on:
        return f"passed on {', '.join(artifact.tested_on)}"
    return "passed without a GPU"


def publish_json(report: PublishReport) -> dict[str, object]:
    """Return the object that `publish --json` prints."""
    failed = []
    if report.failed:
        error = report.failed.error
        failed.append({"target": report.failed.target, "error": error.message, "fix": error.fix})
    return {
        "files": [_file_json(file) for file in report.files],
        "left": [wheel.name for wheel in report.left_out],
        "refused": [asdict(refusal) for refusal in report.refusals],
        "failed": failed,
        "dry_run": report.is_dry_run,
        "held": report.held,
    }


def _file_json(file: FileResult) -> dict[str, object]:
    artifact = file.artifact
    return {
        "target": file.target,
        "file": artifact.name,
        "cell": artifact.cell.id if artifact.is_wheel and artifact.cell else None,
        "sha256": artifact.sha256,
        "place": file.place,
        "status": file.status,
        "suites": artifact.suites,
        "tested_on": artifact.tested_on,
    }


def show_yank_report(report: YankReport, *, as_json: bool) -> None:
    """Print a table of the wheels that were yanked or unyanked."""
    result = f"would be {report.state}" if report.is_dry_run else report.state
    rows = [(file.target, file.file, result) for file in report.files]
    output.show_table([("target", "file", "result"), *rows], err=as_json)


def yank_json(report: YankReport) -> dict[str, object]:
    """Return the object that `publish --yank --json` prints."""
    files = []
    for file in report.files:
        files.append({"target": file.target, "file": file.file, "status": report.state})
    return {"files": files, "dry_run": report.is_dry_run}
