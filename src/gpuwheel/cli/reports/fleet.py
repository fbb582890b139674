"""Shows a fleet's results as one table, and as JSON."""

import textwrap
from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.pipeline.fleet.report import FleetReport, PackageReport, Report

_Report = TypeVar("_Report", bound=Report)
Row = Sequence[str]

_ERROR_WIDTH = 80


def fleet_json(
    report: FleetReport[_Report], as_json: Callable[[_Report], dict[str, object]]
) -> dict[str, object]:
    """Return the object of --json. `as_json` gives that of the same command on one project."""
    packages = []
    for package in report.packages:
        entry = {
            "name": package.name,
            "version": package.version,
            "supporting": package.is_supporting,
            "status": package.exit_status,
            "error": package.error.message if package.error else None,
            "fix": package.error.fix if package.error else None,
            "left_out": package.left_out or None,
            "result": as_json(package.report) if package.report else None,
        }
        packages.append(entry)
    return {"packages": packages}


def show_fleet_table(
    report: FleetReport[_Report],
    heading: Row,
    rows_of: Callable[[_Report], Sequence[Row]],
    *,
    as_json: bool,
    was_stopped: bool = False,
) -> None:
    """Print each package's rows after its name, and then which failed, if the run has ended."""
    rows = [("package", *heading, "note")]
    for package in report.packages:
        own = rows_of(package.report) if package.report else []
        title = f"{package.name} {package.version or ''}".strip()
        for row in own or [[""] * len(heading)]:
            rows.append((title, *row, _note(package)))
    output.say("")
    output.show_table(rows, err=as_json)
    if not was_stopped:
        click.echo(output.as_text(f"\n{_summary(report)}"), err=as_json)


def _note(package: PackageReport[_Report]) -> str:
    if package.error:
        headline = package.error.message.partition("\n")[0]
        return f"FAILED: {textwrap.shorten(headline, _ERROR_WIDTH, placeholder='...')}"
    if package.is_supporting:
        return "only for the packages that need it"
    return package.left_out


def _summary(report: FleetReport[_Report]) -> str:
    """Return a text such as "4 packages, 1 failed: gsplat"."""
    names = dict.fromkeys(package.name for package in report.packages)
    failed = dict.fromkeys(package.name for package in report.packages if package.exit_status)
    text = units.count(len(names), "package")
    if failed:
        text += f", {len(failed)} failed: {', '.join(failed)}"
    return text
