"""Shows what `build --part` has compiled, as text and as JSON."""

from dataclasses import asdict, replace

import click

from gpuwheel.build.parts import CompiledPart
from gpuwheel.cli import output
from gpuwheel.cli.reports.build import build_json, build_rows, show_build_report, show_fleet_build
from gpuwheel.core import units
from gpuwheel.core.files import shown_path
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.part_report import PartReport
from gpuwheel.pipeline.steps import StepCounts

_NEXT_STEP = "A part makes no wheel. After all parts, run `gpuwheel build` on their caches."


def show_part_report(report: PartReport, *, as_json: bool) -> None:
    """Print a table of the cells whose share is compiled, and then the cells that went wrong."""
    rows = [_row(report, each) for each in report.compiled]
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
    output.say(_NEXT_STEP)


def show_fleet_parts(report: FleetReport[BuildReport], *, as_json: bool) -> None:
    """Print one table for all packages. Those that others need were built whole."""
    show_fleet_build(report, as_json=as_json, rows_of=_fleet_rows)
    if not report.exit_status:
        output.say(_NEXT_STEP)


def _fleet_rows(report: BuildReport) -> list[tuple[str, ...]]:
    rows = {row[0]: row for row in build_rows(report)}
    if isinstance(report, PartReport):
        for each in report.compiled:
            cell, part, files, seconds, reused = _row(report, each)
            rows[cell] = (cell, f"part {part}: {files} files", "", seconds, reused)
    return list(rows.values())


def _row(report: PartReport, each: CompiledPart) -> tuple[str, ...]:
    files = f"{len(each.sources)} of {each.all_files}"
    reused = f"{each.tally.reused} of {each.tally.reused + each.tally.ran}"
    return each.cell.id, str(report.part), files, units.duration(each.seconds), reused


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
