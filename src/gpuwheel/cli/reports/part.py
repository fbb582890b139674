"""Shows what `build --part` has compiled, as text and as JSON."""

from dataclasses import asdict, replace

import click

from gpuwheel.cli import output
from gpuwheel.cli.reports.build import build_json, show_build_report
from gpuwheel.core import units
from gpuwheel.core.files import shown_path
from gpuwheel.pipeline.part_report import PartReport
from gpuwheel.pipeline.steps import StepCounts


def show_part_report(report: PartReport, *, as_json: bool) -> None:
    """Print a table of the cells whose share is compiled, and then the cells that went wrong."""
    rows = []
    for each in report.compiled:
        files = f"{len(each.sources)} of {each.all_files}"
        reused = f"{each.tally.reused} of {each.tally.reused + each.tally.ran}"
        rows.append((each.cell.id, str(report.part), files, units.duration(each.seconds), reused))
    if rows:
        output.say("")
        output.show_table([("cell", "part", "files", "time", "steps reused"), *rows], err=as_json)

    compiled = {each.cell for each in report.compiled}
    others = [cell for cell in report.cells if cell not in compiled]
    if others:
        show_build_report(replace(report, cells=others), as_json=as_json)
        return
    if report.timings_page:
        click.echo(output.as_text(f"timings: {shown_path(report.timings_page)}"), err=as_json)
    output.say("A part makes no wheel. After all parts, run `gpuwheel build` on their caches.")


def part_json(report: PartReport) -> dict[str, object]:
    """Return the object of `build --part --json`."""
    parts = []
    for each in report.compiled:
        entry = {
            "cell": each.cell.id,
            "part": str(report.part),
            "files": list(each.sources),
            "all_files": each.all_files,
            "log": str(each.log),
            "seconds": round(each.seconds, 1),
            "steps": asdict(StepCounts.of(each.tally)),
        }
        parts.append(entry)
    return build_json(report) | {"parts": parts}
