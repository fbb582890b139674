"""Shows what became of each cell of a build, as text and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict

import click

from gpuwheel.build.wheelhouse import Built, CellOutcome, Failed
from gpuwheel.cli import output
from gpuwheel.cli.progress import show_explanation
from gpuwheel.cli.reports.combine import combine_json, show_combine_report
from gpuwheel.cli.reports.findings import annotate, show_findings
from gpuwheel.cli.reports.fleet import Row, show_fleet_table
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import OutOfTime
from gpuwheel.core.events import Explanation
from gpuwheel.core.files import shown_path
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.events import cell_name
from gpuwheel.pipeline.fleet.report import FleetReport

HEADING = ("cell", "wheel", "size", "time", "steps reused")


def show_build_report(report: BuildReport, *, as_json: bool) -> None:
    """Print the findings and the failures, a table of the cells, and any advice."""
    _show_problems(report, "")
    output.say("")
    output.show_table([HEADING, *build_rows(report)], err=as_json)
    _show_endings([report], as_json=as_json)


def show_fleet_build(
    report: FleetReport[BuildReport],
    *,
    as_json: bool,
    rows_of: Callable[[BuildReport], Sequence[Row]] | None = None,
) -> None:
    """Print the same for a fleet, with one table of all its packages."""
    for package in report.packages:
        if package.report:
            _show_problems(package.report, cell_name(package.name, ""))
    was_stopped = any(each.stopped_by for each in report.reports)
    rows_of = rows_of or build_rows
    show_fleet_table(report, HEADING, rows_of, as_json=as_json, was_stopped=was_stopped)
    _show_endings(report.reports, as_json=as_json)


def _show_problems(report: BuildReport, prefix: str) -> None:
    """Print the findings and the failures. `prefix` goes before each cell's id."""
    for cell in report.unfinished:
        show_explanation(prefix + cell.id, report.explanations[cell])
    for built in report.built:
        show_findings(f"{prefix}{built.cell.id}: ", built.findings)
    _show_failures(report, prefix)
    outcomes: list[CellOutcome] = [*report.built, *report.failed]
    for outcome in outcomes:
        annotate(prefix + outcome.cell.id, outcome.findings)


def build_rows(report: BuildReport) -> list[tuple[str, ...]]:
    """Return a row of the table for each cell."""
    outcomes: list[CellOutcome] = [*report.built, *report.failed]
    by_cell = {outcome.cell: outcome for outcome in outcomes}
    return [_row(report, cell, by_cell.get(cell)) for cell in report.cells]


def _show_endings(reports: Sequence[BuildReport], *, as_json: bool) -> None:
    """Print what follows the table: further files, and why the run stopped or else any advice."""
    for report in reports:
        for built in report.built:
            for path in built.files:
                if path != built.wheel:
                    click.echo(output.as_text(f"for PyPI: {path.name}"), err=as_json)
        show_combine_report(report.combining, as_json=as_json)
        if report.timings_page:
            click.echo(output.as_text(f"timings: {shown_path(report.timings_page)}"), err=as_json)
        if not report.stopped_by:
            _show_advice(report)
    if reports and isinstance(reports[0].stopped_by, OutOfTime):  # It has stopped them all.
        output.show_error(reports[0].stopped_by)


def _show_failures(report: BuildReport, prefix: str) -> None:
    """Show each cause once, since many cells may share one, such as a lost network."""
    by_cause = defaultdict(list)
    for failure in report.failed:
        by_cause[failure.error, failure.fix].append(failure)
    for first, *others in by_cause.values():
        headline, _, excerpt = first.error.partition("\n")
        cells = prefix + first.cell.id
        if others:
            cells += f" and {units.count(len(others), 'other cell')}"
        details = [text for text in (excerpt, first.fix) if text]
        details.append(f"The full log is {shown_path(first.log)}")
        for failure in (first, *others):
            details += _kept_lines(report, failure)
        output.fail(f"{cells}: {headline}", "\n".join(details))


def _kept_lines(report: BuildReport, failure: Failed) -> list[str]:
    if not failure.kept:
        return []
    lines = [f"The tree of {failure.cell.id} is kept in {failure.kept}"]
    if failure.rejected:
        lines.append(f"The rejected wheel is {failure.rejected}")
    lines.append("To open a shell there, with the cell's tools:")
    lines.append(f"  {report.shell_command(failure)}")
    return lines


def _row(report: BuildReport, cell: Cell, outcome: CellOutcome | None) -> tuple[str, ...]:
    steps = report.steps[cell]
    reused = f"{steps.reused} of {steps.reused + steps.ran}"
    if isinstance(outcome, Built):
        size = units.size(outcome.wheel.stat().st_size)
        return cell.id, outcome.wheel.name, size, units.duration(outcome.seconds), reused
    if isinstance(outcome, Failed):
        return cell.id, "FAILED", "", units.duration(outcome.seconds), reused
    if cell in report.later_cells_served:
        return cell.id, f"the wheel for Python {report.later_cells_served[cell].python}", "", "", ""
    return cell.id, "unfinished", "", "", reused


def _show_advice(report: BuildReport) -> None:
    for wheel in report.unlike_their_records:
        output.warn(
            f"{wheel.name} differs from the wheel in its record: "
            "the source or settings have changed"
        )
    if report.could_use_stable_abi:
        output.say(
            "The wheels use only torch's stable ABI. "
            "With `stable-abi = true`, one serves every later torch."
        )


def build_json(report: BuildReport) -> dict[str, object]:
    """Return the object of `build --json`."""
    wheels = []
    for built in report.built:
        wheels += _wheels_json(report, built)
    sdists = [str(built.sdist.path) for built in report.built if built.sdist]
    combining = combine_json(report.combining) if report.was_to_combine else {}
    return {
        "wheels": wheels,
        "sdist": sdists[0] if sdists else None,
        "failed": [_failed_json(report, failure) for failure in report.failed],
        "unfinished": [cell.id for cell in report.unfinished],
        "stopped": [_stopped_json(report, cell) for cell in report.unfinished],
        **combining,
        "timings": _timings_json(report),
    }


def _timings_json(report: BuildReport) -> dict[str, object]:
    page = str(report.timings_page) if report.timings_page else None
    return {"page": page, **asdict(report.timings)}


def _wheels_json(report: BuildReport, built: Built) -> list[dict[str, object]]:
    """Return an entry for the cell's wheel, and one for its twin if it has one."""
    entry: dict[str, object] = {
        "cell": built.cell.id,
        "path": str(built.wheel),
        "sha256": built.sha256,
        "record": str(built.record),
        "log": str(built.log),
        "seconds": round(built.seconds, 1),
        "steps": asdict(report.steps[built.cell]),
        "findings": [asdict(finding) for finding in built.findings],
        **_explanation_json(report.explanations[built.cell]),
        "serves": [cell.id for cell in built.serves],
        "twin": False,
    }
    if not built.twin:
        return [entry]
    twin_entry = entry | {
        "path": str(built.twin.wheel),
        "sha256": built.twin.sha256,
        "record": str(built.twin.record),
        "twin": True,
    }
    return [entry, twin_entry]


def _failed_json(report: BuildReport, failure: Failed) -> dict[str, object]:
    return {
        "cell": failure.cell.id,
        "error": failure.error,
        "fix": failure.fix,
        "log": str(failure.log),
        "steps": asdict(report.steps[failure.cell]),
        **_explanation_json(report.explanations[failure.cell]),
        "kept": str(failure.kept) if failure.kept else None,
        "rejected": str(failure.rejected) if failure.rejected else None,
        "shell": report.shell_command(failure),
    }


def _stopped_json(report: BuildReport, cell: Cell) -> dict[str, object]:
    return {
        "cell": cell.id,
        "steps": asdict(report.steps[cell]),
        **_explanation_json(report.explanations[cell]),
    }


def _explanation_json(explanation: Explanation) -> dict[str, object]:
    """Return the fields that --explain fills."""
    steps = [
        {"source": step.source, "step": step.step, "reused": step.reused, "reason": step.reason}
        for step in explanation.steps
    ]
    trimmed = [
        {
            "source": file.source,
            "headers": file.headers,
            "headers_left_out": file.headers_left_out,
            "size": file.size,
            "size_left_out": file.size_left_out,
            "reason": file.reason,
        }
        for file in explanation.trimmed
    ]
    return {"explanation": steps, "trimmed": trimmed}
