"""The command `gpuwheel release`."""

from functools import partial

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.commands.build import build_flags
from gpuwheel.cli.commands.publish import publish_flags
from gpuwheel.cli.commands.test import runner_flags
from gpuwheel.cli.progress import Progress
from gpuwheel.cli.reports.build import show_fleet_build
from gpuwheel.cli.reports.fleet import fleet_json
from gpuwheel.cli.reports.release import release_json, show_fleet_release, show_stage_report
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.fleet.release import release_fleet
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions
from gpuwheel.pipeline.project_build import BuildOptions
from gpuwheel.pipeline.publish import PublishOptions
from gpuwheel.pipeline.release import ReleaseOptions, release
from gpuwheel.pipeline.test import TestOptions


@click.command("release")
@flags.project_options(flags.sources_argument, flags.matrix_flags)
@flags.cell_options(flags.selection_flags)
@flags.option_group("building", BuildOptions, build_flags)
@flags.compile_options
@flags.option_group("testing", TestOptions, runner_flags)
@flags.option_group("publishing", PublishOptions, publish_flags)
@output.json_option
def command(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    building: BuildOptions,
    testing: TestOptions,
    publishing: PublishOptions,
    as_json: bool,
) -> int:
    """Build, test and publish, and stop at the first of them that fails.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as
    torchsort==0.1.10. Several of them are a fleet, as are the [[packages]] of a settings file.
    """
    options = ReleaseOptions(compiling, building, testing, publishing)
    fleet = find_fleet(project, cells, output.show_event)
    if fleet:
        show_build = partial(show_fleet_build, as_json=as_json)
        with Progress() as progress:
            releases = release_fleet(fleet, cells, options, progress, show_build)
        for each in releases.reports:
            each.build.pass_on_interruption()
        show_fleet_release(releases, as_json=as_json)
        if as_json:
            output.show_json(fleet_json(releases, release_json))
        return releases.exit_status

    show_stage = partial(show_stage_report, as_json=as_json)
    with Progress() as progress:
        report = release(project, cells, options, progress, show_stage)
    report.build.pass_on_interruption()
    if as_json:
        output.show_json(release_json(report))
    return report.exit_status
