"""Shows a plan as text and as JSON."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import click

from gpuwheel.cli import output
from gpuwheel.cli.reports.fleet import show_fleet_table
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.pipeline.fleet.events import cell_name
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.plan import PlanReport

_HEADING = ("cell", "toolkit", "torch build", "architectures", "also serves")


def plan_json(report: PlanReport) -> dict[str, object]:
    """Return the object of `plan --json`."""
    plan = report.plan
    return {
        "cells": [cell.to_json() for cell in plan.cells],
        "skipped": [skip.cell.axes_json() | {"reason": skip.reason} for skip in plan.skipped],
        "warnings": plan.warnings,
    }


def show_plan_report(report: PlanReport) -> None:
    """Print a table of the cells, and then the skipped combinations by reason."""
    if report.plan.cells:
        _show_cells(report)
    elif report.is_all_published:
        click.echo("nothing is missing")
    elif report.plan.is_idle_shard:
        click.echo("this shard has no cell")


def show_fleet_plan(report: FleetReport[PlanReport]) -> None:
    """Print the skipped combinations by reason, and then one table of all packages' cells."""
    by_reason = defaultdict(list)
    for package in report.packages:
        if package.report and not package.left_out:
            for skip in package.report.plan.skipped:
                by_reason[skip.reason].append(cell_name(package.name, skip.cell.id))
    _show_skipped(by_reason)
    show_fleet_table(report, _HEADING, _rows, as_json=False)


def _show_cells(report: PlanReport) -> None:
    plan = report.plan
    output.show_table([_HEADING, *_rows(report)])
    by_reason = defaultdict(list)
    for skip in plan.skipped:
        by_reason[skip.reason].append(skip.cell.id)
    _show_skipped(by_reason)
    click.echo(f"\n{units.count(len(plan.cells), 'cell')}, {len(plan.skipped)} skipped")


def _show_skipped(by_reason: Mapping[str, Sequence[str]]) -> None:
    for reason, names in by_reason.items():
        click.echo(output.as_text("\n  ".join([f"\nskipped: {reason}", *names])))


def _rows(report: PlanReport) -> list[tuple[str, ...]]:
    return [_row(cell) for cell in report.plan.cells]


def _row(cell: Cell) -> tuple[str, ...]:
    also = [f"Python {python}" for python in cell.also_pythons]
    also += [f"torch {torch}" for torch in cell.also_torches]
    targets = str(cell.targets).replace(";", " ")
    return cell.id, str(cell.toolkit or ""), str(cell.torch_build or ""), targets, ", ".join(also)
