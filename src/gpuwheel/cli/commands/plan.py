"""gpuwheel plan"""

from collections import defaultdict
from typing import Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.missing import check_pypi_cells, index_option, missing_option, narrowed
from gpuwheel.cli.options import match_option, shared_options, source_argument
from gpuwheel.cli.request import open_request, require_cells
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.matrix.plan import Plan


@click.command("plan")
@source_argument
@shared_options
@match_option
@missing_option
@index_option
def command(source: str | None, **options: Any) -> None:
    """List the cells, and each skipped combination with its reason.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    with open_request(source, options) as request:
        check_pypi_cells(request)
        plan = narrowed(request, options).plan
    if options["as_json"]:
        output.show_json(
            {
                "cells": [cell.to_json() for cell in plan.cells],
                "skipped": [
                    skip.cell.axes_json() | {"reason": skip.reason} for skip in plan.skipped
                ],
                "warnings": plan.warnings,
            }
        )
    elif plan.cells:
        _show(plan)
    elif request.plan.cells:
        click.echo("nothing is missing")
    elif request.plan.is_idle_shard:
        click.echo("this shard has no cell")
    if not request.plan.is_idle_shard:
        require_cells(request.plan)  # that nothing is missing is an answer, and not an error


def _show(plan: Plan) -> None:
    output.show_table(
        [("cell", "toolkit", "torch build", "architectures", "also serves"), *map(_row, plan.cells)]
    )
    by_reason = defaultdict(list)
    for skip in plan.skipped:
        by_reason[skip.reason].append(skip.cell.id)
    for reason, ids in by_reason.items():
        click.echo(output.as_text("\n  ".join([f"\nskipped: {reason}", *ids])))
    click.echo(f"\n{units.count(len(plan.cells), 'cell')}, {len(plan.skipped)} skipped")


def _row(cell: Cell) -> tuple[str, ...]:
    also = [
        *(f"Python {python}" for python in cell.also_pythons),
        *(f"torch {t}" for t in cell.also_torches),
    ]
    targets = str(cell.targets).replace(";", " ")
    return cell.id, str(cell.toolkit or ""), str(cell.torch_build or ""), targets, ", ".join(also)
