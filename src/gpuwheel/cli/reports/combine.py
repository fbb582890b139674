"""Shows the combined wheels of a run, as text and as JSON."""

from dataclasses import asdict

import click

from gpuwheel.cli import output
from gpuwheel.cli.reports.findings import show_findings
from gpuwheel.core import units
from gpuwheel.pipeline.combine import CombineReport


def show_combine_report(report: CombineReport, *, as_json: bool) -> None:
    """Print each wheel with its builds, and why any other was refused."""
    for combined in report.combined:
        name = combined.wheel.name
        show_findings(f"{name}: ", combined.findings)
        for warning in combined.warnings:
            output.warn(f"{name}: {warning}")
        size = units.size(combined.wheel.stat().st_size)
        builds = ", ".join(build.name for build in combined.contents.builds)
        click.echo(output.as_text(f"combined: {name} ({size}) holds {builds}"), err=as_json)
    for refused in report.refused:
        headline, _, rest = refused.error.partition("\n")
        details = "\n".join(text for text in (rest, refused.fix) if text)
        output.fail(f"cannot make {refused.name}: {headline}", details)


def combine_json(report: CombineReport) -> dict[str, object]:
    """Return the object of `combine --json`, whose fields `build --json` has too."""
    wheels = []
    for combined in report.combined:
        builds = []
        for build in combined.contents.builds:
            weight = combined.weights[build.name]
            builds.append({"name": build.name, "cell": build.cell.id, "size": weight})
        wheels.append(
            {
                "path": str(combined.wheel.absolute()),
                "sha256": combined.sha256,
                "record": str(combined.record.absolute()),
                "builds": builds,
                "findings": [asdict(finding) for finding in combined.findings],
            }
        )
    return {"combined": wheels, "not_combined": [asdict(refused) for refused in report.refused]}
