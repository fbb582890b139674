"""Declares `gpuwheel init`."""

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import axis_flags, project_options, source_argument
from gpuwheel.cli.reports.init import init_json, show_init_summary
from gpuwheel.pipeline.init import init
from gpuwheel.pipeline.options import ProjectOptions


@click.command("init")
@project_options(source_argument, axis_flags)
@click.option("--dry-run", is_flag=True, help="Print the settings, and write nothing.")
@output.json_option
def command(project: ProjectOptions, dry_run: bool, as_json: bool) -> None:
    """Read a project, and write its first settings.

    The settings go into the project's pyproject.toml. If SOURCE is an sdist, a git URL or a
    requirement, they go into a gpuwheel.toml in the current folder.
    """
    report = init(project, output.show_event, dry_run=dry_run)
    if as_json:
        output.show_json(init_json(report))
    else:
        click.echo(output.as_text(report.text), nl=False)
    show_init_summary(report)
