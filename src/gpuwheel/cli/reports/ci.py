"""Shows the results of `ci github` and `ci plan`, as text and as JSON."""

import click

from gpuwheel.ci.jobs import STAGES, Job
from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.files import shown_path
from gpuwheel.pipeline.ci import JobsReport, WorkflowReport

_AFTER_THE_JOBS = {"live": ", then publishing", "dry-run": ", then a dry run of publishing", "": ""}


def show_workflow_report(report: WorkflowReport, *, as_json: bool) -> None:
    """Print the state of the workflow's file, as text or as JSON, with its errors and warnings."""
    path = shown_path(report.path)
    if report.status == "stale":
        problem = "is not what the settings give" if report.existed else "does not exist"
        output.fail(f"{path} {problem}", "Run this command without --check, and commit the file.")
    if as_json:
        output.show_json({"path": str(report.path), "status": report.status, "jobs": report.jobs})
    elif report.status != "stale":
        click.echo(output.as_text(f"{path} is {report.status}"))
    if report.status == "written" and report.install_warning:
        fix = 'To choose another, set `install = "git+URL@COMMIT"` in the [ci] table.'
        output.warn(report.install_warning, fix)


def show_jobs_report(report: JobsReport) -> None:
    """Print a table of the jobs, stage by stage, and their number."""
    jobs = sorted(report.jobs, key=lambda job: STAGES.index(job.stage))
    if jobs:
        heading = ("stage", "job", "shard", "cells", "runs on", "runs")
        output.show_table([heading, *map(_job_row, jobs)])
    click.echo(f"\n{units.count(len(jobs), 'job')}{_AFTER_THE_JOBS[report.publish]}")


def _job_row(job: Job) -> tuple[str, ...]:
    shard, cell_count = str(job.batch.shard), str(len(job.cells))
    runs = f"part {job.part}" if job.part else ", ".join(job.names)
    return job.stage, job.id, shard, cell_count, " ".join(job.runs_on), runs


def jobs_json(report: JobsReport) -> dict[str, object]:
    """Return the object that `ci plan --json` prints."""
    return {
        "jobs": [_job_json(job) for job in report.jobs],
        "profile": report.profile or None,
        "publish": report.publish or None,
    }


def _job_json(job: Job) -> dict[str, object]:
    return {
        "stage": job.stage,
        "id": job.id,
        "package": job.batch.package or None,
        "shard": str(job.batch.shard),
        "part": str(job.part) if job.part else None,
        "runs_on": job.runs_on,
        "names": job.names,
        "cells": [cell.id for cell in job.cells],
    }
