"""The command `gpuwheel build`."""

from pathlib import Path

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.progress import Progress
from gpuwheel.cli.reports.build import build_json, show_build_report, show_fleet_build
from gpuwheel.cli.reports.fleet import fleet_json
from gpuwheel.cli.reports.part import part_json, show_fleet_parts, show_part_report
from gpuwheel.pipeline.build import build
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.build import build_fleet
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.options import WHEELHOUSE, CellOptions, CompileOptions, ProjectOptions
from gpuwheel.pipeline.part_report import PartReport
from gpuwheel.pipeline.project_build import BuildOptions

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
@flags.project_options(flags.sources_argument, flags.matrix_flags)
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
    torchsort==0.1.10. Several of them are a fleet, as are the [[packages]] of a settings file.
    """
    fleet = find_fleet(project, cells, output.show_event)
    if fleet:
        with Progress() as progress:
            builds = build_fleet(fleet, cells, compiling, options, progress)
        if options.part is None:
            show_fleet_build(builds, as_json=as_json)
        else:
            show_fleet_parts(builds, as_json=as_json)
        for each in builds.reports:
            each.pass_on_interruption()
        if as_json:
            output.show_json(fleet_json(builds, _json))
        return builds.exit_status

    with Progress() as progress:
        report = build(project, cells, compiling, options, progress)
    if isinstance(report, PartReport):
        show_part_report(report, as_json=as_json)
    else:
        show_build_report(report, as_json=as_json)
    report.pass_on_interruption()
    if as_json:
        output.show_json(_json(report))
    return report.exit_status


def _json(report: BuildReport) -> dict[str, object]:
    if isinstance(report, PartReport):
        return part_json(report)
    return build_json(report)
