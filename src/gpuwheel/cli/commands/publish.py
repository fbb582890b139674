"""Declares `gpuwheel publish`, which also yanks."""

from collections.abc import Sequence
from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    cell_options,
    ignored_cache_dir_flag,
    ignored_compile_flags,
    index_flag,
    matrix_flags,
    missing_flag,
    option_group,
    project_options,
    selection_flags,
    source_flag,
    together,
)
from gpuwheel.cli.reports.fleet import fleet_json
from gpuwheel.cli.reports.publish import (
    publish_json,
    show_fleet_uploads,
    show_publish_report,
    show_yank_report,
    yank_json,
)
from gpuwheel.core.errors import UsageError
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.fleet.publish import publish_fleet
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed
from gpuwheel.pipeline.publish import SKIPPABLE_GATES, PublishOptions, publish
from gpuwheel.pipeline.yank import YankOptions, yank_wheels
from gpuwheel.settings.kinds import normal_key, unknown

_GATE_NAMES = ", ".join(SKIPPABLE_GATES)


def _parse_gates(
    _context: click.Context, _parameter: click.Parameter, given: Sequence[str]
) -> tuple[str, ...]:
    names = [normal_key(name) for name in listed(given) if name]
    for name in names:
        if name not in SKIPPABLE_GATES:
            message = f"{unknown('gate', name, SKIPPABLE_GATES)} (--skip-gate)"
            raise UsageError(message, f"The gates are {_GATE_NAMES}.")
    return tuple(dict.fromkeys(names))


_source_flag = source_flag("The project that has the settings [default: .].")
# `release` has these flags too.
publish_flags = together(
    index_flag,
    click.option(
        "--dry-run", is_flag=True, help="Check everything and change nothing. Needs no credentials."
    ),
    click.option(
        "--skip-gate",
        multiple=True,
        metavar="LIST",
        callback=_parse_gates,
        help=f"Publish even if these checks fail: {_GATE_NAMES}.",
    ),
    click.option(
        "--unattended",
        is_flag=True,
        help="For CI: a target that has no `when` is published to only on a pushed tag.",
    ),
)
_yank_flags = together(
    click.option(
        "--yank",
        multiple=True,
        metavar="WHAT",
        help="Yank published wheels: a VERSION, NAME==VERSION or a glob of file names.",
    ),
    click.option("--reason", metavar="TEXT", help="The reason for --yank, which installers show."),
    click.option("--unyank", multiple=True, metavar="WHAT", help="Undo --yank."),
)


@click.command("publish")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@option_group("options", PublishOptions, publish_flags, missing_flag)
@option_group("yanking", YankOptions, _yank_flags)
@project_options(_source_flag, matrix_flags)
@cell_options(selection_flags)
@ignored_cache_dir_flag
@ignored_compile_flags
@output.json_option
def command(
    *,
    wheels: Sequence[Path],
    options: PublishOptions,
    yanking: YankOptions,
    project: ProjectOptions,
    cells: CellOptions,
    as_json: bool,
) -> int:
    """Check wheels, and upload them to the publishing targets.

    WHEELS are wheel files, or folders of them (default: wheelhouse).
    """
    actions = [given for given in (wheels, yanking.yank, yanking.unyank) if given]
    if len(actions) > 1:
        raise UsageError("publishing wheels, --yank and --unyank each take a run of their own")
    if yanking.reason is not None and not yanking.yank:
        raise UsageError("--reason goes with --yank")

    if yanking.yank or yanking.unyank:
        yanked = yank_wheels(
            project, cells, yanking, output.show_event, index=options.index, dry_run=options.dry_run
        )
        show_yank_report(yanked, as_json=as_json)
        if as_json:
            output.show_json(yank_json(yanked))
        return 0

    fleet = find_fleet(project, cells, output.show_event)
    if fleet:
        uploads = publish_fleet(wheels, fleet, cells, options, output.show_event)
        show_fleet_uploads(uploads, as_json=as_json)
        if as_json:
            output.show_json(fleet_json(uploads, publish_json))
        return uploads.exit_status

    report = publish(wheels, project, cells, options, output.show_event)
    show_publish_report(report, as_json=as_json)
    if as_json:
        output.show_json(publish_json(report))
    return report.exit_status
