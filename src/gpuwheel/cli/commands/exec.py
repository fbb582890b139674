"""gpuwheel exec"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuwheel.build.container.inside import Inside
from gpuwheel.build.container.places import Container, place_cells, written_folders
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.run import Run, buildable
from gpuwheel.build.shell import run_in_cell, run_in_kept_tree
from gpuwheel.build.tasks import run_task
from gpuwheel.cli import output
from gpuwheel.cli.containers import reopening
from gpuwheel.cli.options import (
    cell_options,
    match_flag,
    matrix_flags,
    project_options,
    selection_flags,
    source_argument,
)
from gpuwheel.cli.progress import Lines, steps_json
from gpuwheel.cli.running import compile_options, start_run
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed
from gpuwheel.pipeline.request import Request, open_request, require_cells
from gpuwheel.settings.kinds import unknown
from gpuwheel.settings.tasks import Task

_Item = tuple[Cell, Task | Sequence[str]]
_Result = dict[str, object]


class _WithCommand(click.Command):
    """click forgets where `--` stood, and here it parts SOURCE from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.obj = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command("exec", cls=_WithCommand)
@click.option(
    "--task",
    multiple=True,
    metavar="LIST",
    help="Run these [[tasks]] of the settings, in place of COMMAND.",
)
@click.option(
    "--in-place", is_flag=True, help="Run in the source folder itself, and not in the cell's copy."
)
@click.option(
    "--kept",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    metavar="FOLDER",
    help="Run in the tree that `build --keep` left of a failed cell.",
)
@project_options(source_argument, matrix_flags)
@cell_options(selection_flags, match_flag)
@output.json_option
@compile_options
@click.pass_obj
def command(argv: list[str], /, project: ProjectOptions, cells: CellOptions, **options: Any) -> int:
    """Run COMMAND, or a named task, inside each cell's toolchain: CMake, make, a shell.

    For COMMAND, each cell has a copy of SOURCE, which is brought up to date and keeps what earlier commands made in it.
    """
    recorded = []
    options |= vars(cells)
    if options["kept"]:
        if options["task"] or options["in_place"]:
            raise UsageError(
                "--kept chooses where to run, so it cannot go with --task or --in-place"
            )
        kept = KeptTree.read(options["kept"])
        if options["match"] is None:  # which plans its one cell itself
            recorded.append(kept.cell)
    with open_request(project, cells, output.show_event, recorded=recorded) as request:
        tasks = _chosen_tasks(request.settings.tasks, options["task"], argv)
        require_cells(request.plan)
        if options["in_place"] and (tasks or request.patches or not request.users_folder):
            raise UsageError(
                "--in-place needs a command, and a source that is a folder, with no `patches`"
            )
        ours = buildable(request.plan.cells, Lines())
        work: list[_Item] = [] if tasks else [(cell, argv) for cell in ours]
        work += [(cell, task) for cell in ours for task in tasks if task.select.matches(cell)]
        if not work:
            raise UsageError(
                f"there is nothing to run: {', '.join(task.name for task in tasks)} selects no cell"
            )
        places = place_cells(
            list(dict.fromkeys(cell for cell, _ in work)), request.settings, request.base
        )
        results: list[_Result] = []
        with start_run(request, options, Lines(), written_folders(places)) as run:
            for container, group in places.items():
                items = [(cell, what) for cell, what in work if cell in group]
                if container:
                    results += _run_inside(run, request, container, items, options)
                else:
                    results += _run_here(run, request, items, options)
    if options["as_json"]:
        output.show_json({"runs": results})
    return 0 if all(result["status"] == 0 for result in results) else 1


def _chosen_tasks(
    configured: Sequence[Task], given: Sequence[str], argv: Sequence[str]
) -> list[Task]:
    """A command that is only a task's name is that task."""
    known = {task.name: task for task in configured}
    names = listed(given)
    have = f"The tasks are {', '.join(known)}." if known else "The settings have no [[tasks]]."
    if names and argv:
        raise UsageError("--task takes the place of a command, so give only one of them")
    if not (names or argv):
        fix = "Put it after two hyphens: gpuwheel exec -- nvcc --version"
        raise UsageError(
            "there is no command to run",
            f"{fix}\nOr name a task with --task. {have}" if known else fix,
        )
    if len(argv) == 1 and argv[0] in known:
        names = [argv[0]]
    for name in names:
        if name not in known:
            raise UsageError(unknown("task", name, known), have)
    return [known[name] for name in dict.fromkeys(names)]


def _run_inside(
    run: Run,
    request: Request,
    container: Container,
    items: Sequence[_Item],
    options: dict[str, Any],
) -> list[_Result]:
    """The gpuwheel in the container prints for itself, which keeps its lines in order with the commands'."""
    # A terminal would merge stderr into stdout, which has to stay clear for JSON or a pipe.
    has_terminal = all(map(os.isatty, (0, 1, 2))) and not options["as_json"]
    folders = [request.users_folder] if options["in_place"] and request.users_folder else []
    own = replace(
        request, origin=f"{request.origin} {container.image}"
    )  # what one image built does not suit another
    results: list[_Result] = []
    try:
        cells = list(dict.fromkeys(cell for cell, _ in items))
        inside = Inside.prepare(run, reopening(request, options, run), container, cells)
        work = partial(_run_here, request=own, items=items, options=options)
        with closing(
            inside.results(work, folders, ["--interactive", *["--tty"] * has_terminal])
        ) as running:
            results.extend(running)
    except GpuwheelError as error:
        output.show_error(error)
    return [*results, *(_not_run(cell, what) for cell, what in items[len(results) :])]


def _run_here(
    run: Run, request: Request, items: Sequence[_Item], options: dict[str, Any]
) -> Iterator[_Result]:
    for cell, what in items:
        progress = Lines(explain=options["explain"])
        yield _run(
            replace(run, machine=replace(run.machine, emit=progress)),
            request,
            cell,
            what,
            options,
            progress,
        )


def _not_run(cell: Cell, what: Task | Sequence[str]) -> _Result:
    task = what.name if isinstance(what, Task) else None
    return {"cell": cell.id, "task": task, "status": None, "folder": None, "steps": None}


def _run(
    run: Run,
    request: Request,
    cell: Cell,
    what: Task | Sequence[str],
    options: dict[str, Any],
    progress: Lines,
) -> _Result:
    try:
        if isinstance(what, Task):
            ran = run_task(run, cell, what, request.origin, quiet=options["as_json"])
        elif options["kept"]:
            ran = run_in_kept_tree(
                run, KeptTree.read(options["kept"]), what, quiet=options["as_json"]
            )
        else:
            folder = request.users_folder if options["in_place"] else None
            ran = run_in_cell(run, cell, what, request.origin, folder, quiet=options["as_json"])
    except GpuwheelError as error:
        output.show_error(error)
        return _not_run(cell, what)
    progress.show_explanation(cell)
    if ran.status:
        output.fail(f"{cell.id}: {ran.failed_command} ended with status {ran.status}")
    elif isinstance(what, Task):
        output.say(f"{cell.id}: {what.name} passed; its prefix is {ran.folder}")
    return _not_run(cell, what) | {
        "status": ran.status,
        "folder": str(ran.folder),
        "steps": steps_json(ran.tally),
    }
