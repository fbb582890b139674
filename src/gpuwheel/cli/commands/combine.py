"""The command `gpuwheel combine`."""

from pathlib import Path

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.reports.combine import combine_json, show_combine_report
from gpuwheel.pipeline.combine import combine
from gpuwheel.pipeline.options import WHEELHOUSE


@click.command("combine")
@click.argument("wheelhouse", default=WHEELHOUSE, type=click.Path(path_type=Path))
@flags.only_flag
@output.json_option
def command(wheelhouse: Path, only: tuple[str, ...], as_json: bool) -> int:
    """Make one wheel for many torches from the wheels in a folder.

    It writes a wheel without a label for each project, Python and platform. That wheel holds every
    torch and CUDA build, and chooses one when it is imported.

    WHEELHOUSE (default: wheelhouse) has the wheels of `gpuwheel build`, and their ledger.
    """
    report = combine(wheelhouse, only, output.show_event)
    show_combine_report(report, as_json=as_json)
    if as_json:
        output.show_json(combine_json(report))
    return report.exit_status
