"""gpuwheel exec"""

from typing import Any

import click

from gpuwheel.build.run import buildable
from gpuwheel.build.shell import run_in_cell
from gpuwheel.cli import output
from gpuwheel.cli.progress import Lines, steps_json
from gpuwheel.cli.request import open_request, require_cells, shared_options
from gpuwheel.cli.running import compile_options, start_run
from gpuwheel.core.errors import GpuwheelError, UsageError


class _WithCommand(click.Command):
    """click forgets where `--` stood, and here it parts SOURCE from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.obj = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@click.command("exec", cls=_WithCommand)
@click.argument("source", required=False)
@click.option("--in-place", is_flag=True, help="Run in the source folder itself, and not in the cell's copy.")
@shared_options
@compile_options
@click.pass_obj
def command(argv: list[str], /, source: str | None, in_place: bool, **options: Any) -> int:
    """Run COMMAND inside each cell's toolchain: CMake, make, a shell.

    Each cell has a copy of SOURCE, which is brought up to date and keeps what earlier commands made in it.
    """
    if not argv:
        raise UsageError("there is no command to run", "Put it after two hyphens: gpuwheel exec -- nvcc --version")
    results: list[dict[str, object]] = []
    with open_request(source, options) as request:
        require_cells(request.plan)
        folder = request.users_folder if in_place else None
        if in_place and (request.patches or not folder):
            raise UsageError("--in-place needs a source that is a folder, with no `patches`")
        cells = buildable(request.plan.cells, progress := Lines(explain=options["explain"]))
        with start_run(request, options, progress) as run:
            for cell in cells:
                try:
                    ran = run_in_cell(
                        run,
                        cell,
                        argv,
                        request.origin,
                        folder,
                        quiet=options["as_json"],
                    )
                except GpuwheelError as error:
                    output.show_error(error)
                    results.append({"cell": cell.id, "status": None, "folder": None, "steps": None})
                    continue
                progress.show_explanation(cell)
                if ran.status:
                    output.fail(f"{cell.id}: {argv[0]} ended with status {ran.status}")
                results.append(
                    {"cell": cell.id, "status": ran.status, "folder": str(ran.folder), "steps": steps_json(ran.tally)}
                )
    if options["as_json"]:
        output.show_json({"runs": results})
    return 0 if all(result["status"] == 0 for result in results) else 1
