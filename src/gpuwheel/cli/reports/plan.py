"""Shows a plan as text and as JSON."""

from collections import defaultdict

import click

from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.matrix.plan import Plan
from gpuwheel.pipeline.plan import PlanReport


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
        _show_cells(report.plan)
    elif report.is_all_published:
        click.echo("nothing is missing")
    elif report.plan.is_idle_shard:
        click.echo("this shard has no cell")


def _show_cells(plan: Plan) -> None:
    heading = ("cell", "toolkit", "torch build", "architectures", "also serves")
    output.show_table([heading, *map(_row, plan.cells)])
    by_reason = defaultdict(list)
    for skip in plan.skipped:
        by_reason[skip.reason].append(skip.cell.id)
    for reason, ids in by_reason.items():
        click.echo(output.as_text("\n  ".join([f"\nskipped: {reason}", *ids])))
    click.echo(f"\n{units.count(len(plan.cells), 'cell')}, {len(plan.skipped)} skipped")


def _row(cell: Cell) -> tuple[str, ...]:
    also = [f"Python {python}" for python in cell.also_pythons]
    also += [f"torch {torch}" for torch in cell.also_torches]
    targets = str(cell.targets).replace(";", " ")
    return cell.id, str(cell.toolkit or ""), str(cell.torch_build or ""), targets, ", ".join(also)
