"""The command `gpuwheel build`."""

from pathlib import Path

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.progress import Progress
from gpuwheel.cli.reports.build import build_json, show_build_report
from gpuwheel.cli.reports.part import part_json, show_part_report
from gpuwheel.pipeline.build import BuildOptions, build
from gpuwheel.pipeline.options import WHEELHOUSE, CellOptions, CompileOptions, ProjectOptions
from gpuwheel.pipeline.part_report import PartReport

# `release` has these flags too.
build_flags = flags.together(
    click.option(
        "--out",
        "-o",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        default=WHEELHOUSE,
        show_default=True,
        help="The folder for the wheels, their records and the logs.",
    ),
    click.option(
        "--keep",
        is_flag=True,
        help="Keep the build folder of a cell that fails, and print how to open a shell there.",
    ),
    flags.missing_flag,
    click.option(
        "--timings",
        is_flag=True,
        help="Write a page that shows where the time went, as logs/timings.html beside the wheels.",
    ),
)
_locked_flag = click.option(
    "--locked",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="RECORD",
    help="Rebuild a wheel with exactly the tools in its ledger record. "
    "Give a folder to rebuild all of its records.",
)
_part_flag = click.option(
    "--part",
    metavar="I/N",
    help="Compile only part I of N of each cell's files into the cache, and make no wheel. "
    "A build on the caches of all parts then compiles nothing.",
)


@click.command("build")
@flags.project_options(flags.source_argument, flags.matrix_flags)
@flags.cell_options(flags.selection_flags, flags.match_flag)
@flags.option_group(
    "options", BuildOptions, build_flags, flags.index_flag, _locked_flag, _part_flag
)
@flags.compile_options
@output.json_option
def command(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    options: BuildOptions,
    as_json: bool,
) -> int:
    """Build and check a wheel for each cell of the matrix.

    It downloads the compilers, Python and torch that each cell needs.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as
    torchsort==0.1.10.
    """
    with Progress() as progress:
        report = build(project, cells, compiling, options, progress)
    if isinstance(report, PartReport):
        show_part_report(report, as_json=as_json)
    else:
        show_build_report(report, as_json=as_json)
    report.pass_on_interruption()
    if as_json and isinstance(report, PartReport):
        output.show_json(part_json(report))
    elif as_json:
        output.show_json(build_json(report))
    return report.exit_status
