"""The command `gpuwheel exec`."""

from dataclasses import replace
from pathlib import Path

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.progress import Progress
from gpuwheel.cli.reports.exec import exec_json
from gpuwheel.pipeline.exec import ExecOptions, execute
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions


class _WithCommand(click.Command):
    """Keeps the words after `--` apart from SOURCE. click itself forgets where `--` stood."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.obj = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


_exec_flags = flags.together(
    click.option(
        "--task",
        multiple=True,
        metavar="LIST",
        help="Run these [[tasks]] of the settings instead of COMMAND.",
    ),
    click.option(
        "--in-place", is_flag=True, help="Run in the source folder itself, not in the cell's copy."
    ),
    click.option(
        "--kept",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        metavar="FOLDER",
        help="Run in the folder of a failed cell that `build --keep` has kept.",
    ),
)


@click.command("exec", cls=_WithCommand)
@flags.option_group("options", ExecOptions, _exec_flags)
@flags.project_options(flags.source_argument, flags.matrix_flags)
@flags.cell_options(flags.selection_flags, flags.match_flag)
@flags.compile_options
@output.json_option
def command(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    options: ExecOptions,
    as_json: bool,
) -> int:
    """Run a command, such as CMake or a shell, with each cell's compilers.

    COMMAND runs in the cell's own copy of SOURCE. That copy is brought up to date each time, and
    keeps the files that earlier commands made in it.
    """
    words = tuple(click.get_current_context().obj)
    options = replace(options, command=words, only_stderr=as_json)
    report = execute(project, cells, compiling, options, Progress())
    if as_json:
        output.show_json(exec_json(report))
    return report.exit_status
