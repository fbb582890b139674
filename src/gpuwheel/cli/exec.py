"""gpuwheel exec"""

from collections.abc import Sequence
from typing import Any

import click

from gpuwheel.build.run import Run, buildable
from gpuwheel.build.shell import run_in_cell
from gpuwheel.build.tasks import run_task
from gpuwheel.cli import output
from gpuwheel.cli.progress import Lines, steps_json
from gpuwheel.cli.request import Request, open_request, require_cells, shared_options
from gpuwheel.cli.running import compile_options, start_run
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.settings.kinds import unknown
from gpuwheel.settings.tasks import Task


class _WithCommand(click.Command):
    """click forgets where `--` stood, and here it parts SOURCE from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.obj = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command("exec", cls=_WithCommand)
@click.argument("source", required=False)
@click.option("--task", multiple=True, metavar="LIST", help="Run these [[tasks]] of the settings, in place of COMMAND.")
@click.option("--in-place", is_flag=True, help="Run in the source folder itself, and not in the cell's copy.")
@shared_options
@compile_options
@click.pass_obj
def command(argv: list[str], /, source: str | None, **options: Any) -> int:
    """Run COMMAND, or a named task, inside each cell's toolchain: CMake, make, a shell.

    For COMMAND, each cell has a copy of SOURCE, which is brought up to date and keeps what earlier commands made in it.
    """
    with open_request(source, options) as request:
        tasks = _chosen_tasks(request.settings.tasks, options["task"], argv)
        require_cells(request.plan)
        if options["in_place"] and (tasks or request.patches or not request.users_folder):
            raise UsageError("--in-place needs a command, and a source that is a folder, with no `patches`")
        cells = buildable(request.plan.cells, progress := Lines(explain=options["explain"]))
        work: list[tuple[Cell, Task | list[str]]] = [] if tasks else [(cell, argv) for cell in cells]
        work += [(cell, task) for cell in cells for task in tasks if task.select.matches(cell)]
        if not work:
            raise UsageError(f"there is nothing to run: {', '.join(task.name for task in tasks)} selects no cell")
        with start_run(request, options, progress) as run:
            results = [_run(run, request, cell, what, options, progress) for cell, what in work]
    if options["as_json"]:
        output.show_json({"runs": results})
    return 0 if all(result["status"] == 0 for result in results) else 1


def _chosen_tasks(configured: Sequence[Task], given: Sequence[str], argv: Sequence[str]) -> list[Task]:
    """A command that is only a task's name is that task."""
    known = {task.name: task for task in configured}
    names = [name.strip() for text in given for name in text.split(",")]
    have = f"The tasks are {', '.join(known)}." if known else "The settings have no [[tasks]]."
    if names and argv:
        raise UsageError("--task takes the place of a command, so give only one of them")
    if not (names or argv):
        fix = "Put it after two hyphens: gpuwheel exec -- nvcc --version"
        raise UsageError("there is no command to run", f"{fix}\nOr name a task with --task. {have}" if known else fix)
    if len(argv) == 1 and argv[0] in known:
        names = [argv[0]]
    for name in names:
        if name not in known:
            raise UsageError(unknown("task", name, known), have)
    return [known[name] for name in dict.fromkeys(names)]


def _run(
    run: Run, request: Request, cell: Cell, what: Task | Sequence[str], options: dict[str, Any], progress: Lines
) -> dict[str, object]:
    named = {"cell": cell.id, "task": what.name if isinstance(what, Task) else None}
    try:
        if isinstance(what, Task):
            ran = run_task(run, cell, what, request.origin, quiet=options["as_json"])
        else:
            folder = request.users_folder if options["in_place"] else None
            ran = run_in_cell(run, cell, what, request.origin, folder, quiet=options["as_json"])
    except GpuwheelError as error:
        output.show_error(error)
        return {**named, "status": None, "folder": None, "steps": None}
    progress.show_explanation(cell)
    progress.steps[cell.id].clear()
    if ran.status:
        output.fail(f"{cell.id}: {ran.failed_command} ended with status {ran.status}")
    elif isinstance(what, Task):
        output.say(f"{cell.id}: {what.name} passed; its prefix is {ran.folder}")
    return {**named, "status": ran.status, "folder": str(ran.folder), "steps": steps_json(ran.tally)}
