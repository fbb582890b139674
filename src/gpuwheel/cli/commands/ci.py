"""Declares `gpuwheel ci github` and `gpuwheel ci plan`."""

from pathlib import Path

import click

from gpuwheel.ci.github.site import DEFAULT_PATH
from gpuwheel.cli import output
from gpuwheel.cli.options import project_options, settings_flags, source_argument
from gpuwheel.cli.reports.ci import jobs_json, show_jobs_report, show_workflow_report
from gpuwheel.pipeline.ci import plan_workflow_run, write_workflow
from gpuwheel.pipeline.options import ProjectOptions


@click.group("ci")
def command() -> None:
    """Write a workflow for GitHub Actions, or list its jobs."""


@command.command()
@project_options(source_argument, settings_flags)
@click.option("--check", is_flag=True, help="Write nothing, and fail if the file is out of date.")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The file to write [default: {DEFAULT_PATH} in the repository].",
)
@output.json_option
def github(project: ProjectOptions, check: bool, out: Path | None, as_json: bool) -> int:
    """Write the workflow that plans, builds, tests and publishes.

    SOURCE is the project's folder (default: .).
    """
    report = write_workflow(project, output.show_event, out=out, check=check)
    show_workflow_report(report, as_json=as_json)
    return report.exit_status


@command.command()
@project_options(source_argument, settings_flags)
@click.option(
    "--unfinished",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="List only the build jobs whose id is the name of a file in this folder.",
)
@output.json_option
def plan(project: ProjectOptions, unfinished: Path | None, as_json: bool) -> None:
    """List the jobs that the workflow would run.

    The workflow's first job runs this command, which then passes the list to the other jobs.
    """
    report = plan_workflow_run(project, output.show_event, unfinished=unfinished)
    if as_json:
        output.show_json(jobs_json(report))
    else:
        show_jobs_report(report)
