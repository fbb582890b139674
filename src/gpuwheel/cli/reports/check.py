"""Shows the result of `check`, as text and as JSON."""

import click

from gpuwheel.cli import output
from gpuwheel.cli.reports.findings import annotate, finding_json, show_findings
from gpuwheel.core import units
from gpuwheel.pipeline.check import CheckedWheel, CheckReport, UnreadableWheel


def show_check_result(result: CheckedWheel | UnreadableWheel, *, as_json: bool) -> None:
    """Print one wheel's counts and findings. With --json, the counts go to stderr as well."""
    if isinstance(result, UnreadableWheel):
        output.show_error(result.error)
        return
    name, verdict = result.path.name, result.verdict
    errors = len(verdict.errors)
    warnings = len(verdict.findings) - errors
    counts = [units.count(errors, "error"), units.count(warnings, "warning")]
    if verdict.waived:
        counts.append(f"{len(verdict.waived)} waived")
    click.echo(output.as_text(f"{name}: {', '.join(counts)}"), err=as_json)
    show_findings("", verdict.findings)
    annotate(name, verdict.findings)


def check_json(report: CheckReport) -> dict[str, object]:
    """Return the object that `check --json` prints."""
    findings = []
    waived = []
    for wheel in report.checked:
        findings += [finding_json(wheel.path, finding) for finding in wheel.verdict.findings]
        waived += [finding_json(wheel.path, finding) for finding in wheel.verdict.waived]
    unreadable = []
    for file in report.unreadable:
        unreadable.append({"wheel": file.path.name, "error": file.error.message})
    return {"findings": findings, "waived": waived, "unreadable": unreadable}
