"""gpuwheel ci"""

from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from gpuwheel import ci_service
from gpuwheel.ci.github.outputs import plan_outputs
from gpuwheel.ci.github.site import Site
from gpuwheel.ci.github.workflow import Workflow
from gpuwheel.ci.jobs import STAGES, Job, doubts, plan_jobs, plan_run
from gpuwheel.cli import output
from gpuwheel.cli.options import (
    settings_flags,
    source_argument,
    together,
)
from gpuwheel.core import units
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import replacing, shown_path
from gpuwheel.ledger.files import writing_to
from gpuwheel.pipeline.missing import check_pypi_cells
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, parsed
from gpuwheel.pipeline.request import Request, open_request, require_cells
from gpuwheel.settings.kinds import literal
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, parse_location

_WORKFLOWS = Path(".github/workflows")
_DEFAULT_NAME = "gpuwheel.yml"

_options = together(
    source_argument,
    settings_flags,
    output.json_option,
)


@click.group("ci")
def command() -> None:
    """Write a workflow for GitHub Actions."""


def _read(
    source: str | None, config: Path | None, profile: str | None, *, planned: bool = True
) -> Request:
    if not isinstance(parse_location(source or ".", Path.cwd()), Folder):
        raise UsageError(
            "a workflow belongs to a folder",
            "To build another's project, set `source` in a gpuwheel.toml.",
        )
    with open_request(
        ProjectOptions(source, config, profile),
        CellOptions(),
        output.show_event,
        planned=lambda _: planned,
    ) as request:
        if planned:
            require_cells(request.plan)
            check_pypi_cells(request, output.show_event)
        return request


def _pull_request_profile(settings: Settings, profile: str | None) -> str | None:
    """Where it is not `profile`, that of the other runs."""
    chosen = settings.ci.pull_request_profile
    if chosen is None and not profile and "pr" in settings.profiles:
        chosen = "pr"
    return chosen if chosen and chosen != profile and settings.ci.pull_requests else None


def _for_pull_requests(
    source: str | None, config: Path | None, profile: str, usual: Settings
) -> Request:
    """The workflow is one for all events, so that profile's own [ci] table has no say."""
    request = _read(source, config, profile)
    return replace(request, settings=replace(request.settings, ci=usual.ci))


@command.command()
@_options
@click.option(
    "--check",
    is_flag=True,
    help="Write nothing, and fail if the file is not what would be written.",
)
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"[default: {_WORKFLOWS.as_posix()}/{_DEFAULT_NAME}, in the repository]",
)
def github(source: str | None, config: Path | None, profile: str | None, **options: Any) -> int:
    """Write the workflow that plans, builds, tests and publishes. SOURCE is the project's folder (default: .)."""
    from gpuwheel.ci.github.text import HEADER, as_yaml  # yaml is slow to import
    from gpuwheel.ci.origin import Origin, find_origin
    from gpuwheel.hosts.local import LocalHost

    request = _read(source, config, profile)
    settings, other = request.settings, _pull_request_profile(request.settings, profile)
    for_pull_requests = _for_pull_requests(source, config, other, settings) if other else None
    for each in filter(None, (request, for_pull_requests)):
        if not (jobs := plan_jobs(each.plan.cells, each.settings)):
            raise UsageError(
                "a workflow would have nothing to do",
                "Without wheels it needs [[tasks]] that select a cell.",
            )
        for doubt in dict.fromkeys(doubts(jobs, each.settings)) if each is request else ():
            output.warn(doubt)
    path, site = _site(source, config, profile, options["out"], settings)
    variant = for_pull_requests.settings if for_pull_requests else None
    origin = Origin(settings.ci.install)
    if not settings.ci.install:
        origin = find_origin(metadata.distribution("gpuwheel"), LocalHost())
    data = Workflow(site, settings, variant, origin.install).data()
    text = as_yaml(data)

    present = path.read_text(encoding="utf-8", errors="replace") if path.exists() else None
    status = "current" if present == text else "stale" if options["check"] else "written"
    if status == "written":
        if present and present.strip() and not present.startswith(HEADER[:32]):
            raise UsageError(
                f"gpuwheel did not write {shown_path(path)}",
                "Move it away, or choose another with --out.",
            )
        with writing_to(path), replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="\n")
    if status == "stale":
        state = "does not exist" if present is None else "is not what the settings give"
        output.fail(
            f"{shown_path(path)} {state}", "Run this command without --check, and commit the file."
        )
    if options["as_json"]:
        output.show_json({"path": str(path), "status": status, "jobs": list(data["jobs"])})
    elif status != "stale":
        click.echo(output.as_text(f"{shown_path(path)} is {status}"))
    if status == "written" and origin.doubt:
        output.warn(
            origin.doubt, 'To choose another, set `install = "git+URL@COMMIT"` in the [ci] table.'
        )
    return int(status == "stale")


def _site(
    source: str | None,
    config: Path | None,
    profile: str | None,
    out: Path | None,
    settings: Settings,
) -> tuple[Path, Site]:
    """The workflow's file, and this command's arguments as they must be at the top of the repository."""
    location, here = parse_location(source or ".", Path.cwd()), Path.cwd().resolve()
    assert isinstance(location, Folder)
    folder = location.path.resolve()
    is_in_settings = bool(config and settings.source and not source)  # a SOURCE would win over it
    start = config.resolve().parent if config and is_in_settings else folder
    fallback = here if start.is_relative_to(here) else start
    root = next(
        (parent for parent in (start, *start.parents) if (parent / ".git").exists()), fallback
    )

    def inside(path: Path, flag: str) -> str:
        if not path.resolve().is_relative_to(root):
            raise UsageError(
                f"{shown_path(path)} is outside the repository, {root} ({flag})",
                "No job could read it.",
            )
        return parsed(flag, literal, path.resolve().relative_to(root).as_posix())

    path = out.resolve() if out else root / _WORKFLOWS / _DEFAULT_NAME
    is_in_place = path.parent == root / _WORKFLOWS  # else it is a copy to look at
    needs_source = not is_in_settings and (folder != root or bool(config and settings.source))
    return path, Site(
        workflow=inside(path, "--out") if is_in_place else (_WORKFLOWS / _DEFAULT_NAME).as_posix(),
        source=f"./{inside(folder, 'SOURCE')}" if needs_source else "",
        config=f"./{inside(config, '--config')}" if config else "",
        profile=parsed("--profile", literal, profile or ""),
    )


@command.command()
@_options
@click.option(
    "--unfinished",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Only the builds whose id is the name of a file there.",
)
def plan(
    source: str | None,
    config: Path | None,
    profile: str | None,
    unfinished: Path | None,
    as_json: bool,
) -> None:
    """List the jobs of a run. In the workflow's first job it also hands them to the others."""
    ci_event, usual = ci_service.event(), _read(source, config, profile, planned=False).settings
    if ci_event.is_pull_request and (other := _pull_request_profile(usual, profile)):
        profile, request = other, _for_pull_requests(source, config, other, usual)
    else:
        request = _read(source, config, profile)
    run_plan = plan_run(request.plan.cells, request.settings, unfinished)
    jobs, publish = run_plan.jobs, run_plan.publish
    if run_plan.left_out:
        output.warn("the suites on Modal do not run: GitHub gives this pull request no secrets")
    ci_service.write_outputs(plan_outputs(run_plan, request.settings, profile))
    if as_json:
        output.show_json(
            {
                "jobs": list(map(_job_json, jobs)),
                "profile": profile or None,
                "publish": publish or None,
            }
        )
    else:
        _show(jobs, publish)


def _job_json(job: Job) -> dict[str, object]:
    return {
        "stage": job.stage,
        "id": job.id,
        "shard": str(job.part.shard),
        "runs_on": job.runs_on,
        "names": job.names,
        "cells": [cell.id for cell in job.cells],
    }


def _show(jobs: Sequence[Job], publish: str) -> None:
    rows = [
        (
            job.stage,
            job.id,
            str(job.part.shard),
            str(len(job.cells)),
            " ".join(job.runs_on),
            ", ".join(job.names),
        )
        for job in sorted(jobs, key=lambda job: STAGES.index(job.stage))
    ]
    if rows:
        output.show_table([("stage", "job", "shard", "cells", "runs on", "runs"), *rows])
    ending = {"live": ", then publishing", "dry-run": ", then a dry run of publishing", "": ""}[
        publish
    ]
    click.echo(f"\n{units.count(len(jobs), 'job')}{ending}")
