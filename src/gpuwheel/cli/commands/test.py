"""Declares `gpuwheel test`."""

from collections.abc import Sequence
from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    cell_options,
    only_flag,
    option_group,
    project_options,
    set_flag,
    settings_flags,
    source_flag,
    together,
)
from gpuwheel.cli.reports.fleet import fleet_json
from gpuwheel.cli.reports.test import show_fleet_tests, show_test_report, test_json
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.fleet.test import test_fleet
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.test import TestOptions, test
from gpuwheel.settings.runners import RUNNERS
from gpuwheel.settings.suites import IMPORTS

_source_flag = source_flag("The project that has the settings and the test files [default: .].")
_offline_flag = click.option(
    "--offline",
    is_flag=True,
    help="Download nothing. Requirements are linked from python3, if it fits the wheel.",
)
_suite_flags = together(
    click.option(
        "--suite",
        multiple=True,
        metavar="LIST",
        help=f"Run only these suites. The built-in suite `{IMPORTS}` just imports each wheel.",
    ),
    click.option("--python", multiple=True, metavar="LIST", help="Test only with these Pythons."),
    click.option(
        "--torch", multiple=True, metavar="LIST", help="Test only with these torch versions."
    ),
    click.option(
        "--update-reference",
        is_flag=True,
        help="Save this run's numbers as each suite's `reference` file.",
    ),
)
# `release` has these flags too.
runner_flags = together(
    click.option(
        "--runner",
        type=click.Choice(list(RUNNERS), case_sensitive=False),
        help="Where to run the suites. Overrides each suite's `runner`.",
    ),
    click.option(
        "--link-from",
        metavar="PYTHON",
        help="Link to the requirements that this Python on the runner has, instead of "
        "installing them.",
    ),
    click.option(
        "--find-links",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="FOLDER",
        help="Also look in this folder for the wheels of requirements.",
    ),
    click.option(
        "--junit",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Where to write the JUnit report [default: logs/junit.xml in the wheels' folder].",
    ),
)


@click.command("test")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@project_options(_source_flag, settings_flags, set_flag)
@cell_options(only_flag, _offline_flag)
@option_group("options", TestOptions, _suite_flags, runner_flags)
@output.json_option
def command(
    wheels: Sequence[Path],
    project: ProjectOptions,
    cells: CellOptions,
    options: TestOptions,
    as_json: bool,
) -> int:
    """Install each wheel in a new environment, and run the test suites.

    WHEELS are wheel files, or folders of them (default: wheelhouse).
    """
    fleet = find_fleet(project, cells, output.show_event)
    if fleet:
        tests = test_fleet(wheels, fleet, cells, options, output.show_event)
        show_fleet_tests(tests, as_json=as_json)
        if as_json:
            output.show_json(fleet_json(tests, test_json))
        return tests.exit_status

    report = test(wheels, project, cells, options, output.show_event)
    show_test_report(report, as_json=as_json)
    if as_json:
        output.show_json(test_json(report))
    return report.exit_status
