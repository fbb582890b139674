"""gpuwheel plan"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    cache_dir_flag,
    cell_options,
    ignored_compile_flags,
    index_flag,
    match_flag,
    matrix_flags,
    missing_flag,
    project_options,
    selection_flags,
    source_argument,
)
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.matrix.plan import Plan
from gpuwheel.pipeline.missing import check_pypi_cells, only_missing, require_missing_for_index
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import open_request, require_cells


@click.command("plan")
@project_options(source_argument, matrix_flags)
@cell_options(selection_flags, match_flag)
@output.json_option
@cache_dir_flag
@ignored_compile_flags
@missing_flag
@index_flag
def command(project: ProjectOptions, cells: CellOptions, **options: Any) -> None:
    """List the cells, and each skipped combination with its reason.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10.
    """
    with open_request(project, cells, output.show_event) as request:
        check_pypi_cells(request, output.show_event)
        require_missing_for_index(options["index"], missing=options["missing"])
        plan = request.plan
        if options["missing"]:
            out = Path("wheelhouse")
            plan = only_missing(request, options["index"], options["cache_dir"], out).plan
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
