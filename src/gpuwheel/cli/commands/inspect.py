"""Declares `gpuwheel inspect`."""

from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.cli.reports.inspect import inspect_json, show_inspect_report
from gpuwheel.pipeline.inspect import inspect


@click.command("inspect")
@click.argument("wheel", type=click.Path(path_type=Path))
@click.option(
    "--all", "everything", is_flag=True, help="Also show the binaries that have no GPU code."
)
@output.json_option
def command(wheel: Path, everything: bool, as_json: bool) -> None:
    """Show the GPU code and libraries in any wheel, without running it."""
    report = inspect(wheel)
    if as_json:
        output.show_json(inspect_json(report))
    else:
        show_inspect_report(report, everything=everything)
