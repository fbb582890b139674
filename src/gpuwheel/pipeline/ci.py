"""Writes the GitHub Actions workflow, and plans the jobs of one of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from gpuwheel import ci_service
from gpuwheel.ci.github.outputs import plan_outputs
from gpuwheel.ci.github.site import locate_workflow
from gpuwheel.ci.github.workflow import Workflow
from gpuwheel.ci.jobs import Job, plan_jobs, plan_run, predict_problems, pull_request_profile
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.files import replacing, shown_path, writing_to
from gpuwheel.pipeline.fleet.ci import fleet_jobs, workflow_settings
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.missing import check_pypi_cells
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import ONLY_SETTINGS, open_request, require_cells
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, parse_location

WorkflowStatus = Literal["current", "stale", "written"]


@dataclass(frozen=True)
class WorkflowReport:
    """The workflow's file, and whether it matches the settings."""

    path: Path
    status: WorkflowStatus  # Only --check can leave it stale.
    existed: bool
    jobs: Sequence[str]
    install_warning: str  # This says why the jobs may install another gpuwheel than this one.

    @property
    def exit_status(self) -> int:
        return int(self.status == "stale")


@dataclass(frozen=True)
class _Planned:
    """The settings of a workflow for one profile, and the jobs that they give."""

    settings: Settings
    jobs: Sequence[Job]
    is_whole: bool = True  # It is false if a package of a fleet could not be planned.


@dataclass(frozen=True)
class JobsReport:
    """The jobs of one run of the workflow."""

    jobs: Sequence[Job]
    profile: str | None
    publish: Literal["live", "dry-run", ""]


def write_workflow(
    project: ProjectOptions, emit: Emit, *, out: Path | None, check: bool
) -> WorkflowReport:
    """Write the workflow that the settings give. With `check`, only compare it with the file."""
    # These imports are slow, and `ci plan` needs none of them.
    from gpuwheel.ci.github.text import as_yaml, is_generated
    from gpuwheel.ci.origin import Origin, find_origin
    from gpuwheel.hosts.local import LocalHost

    usual, for_pull_requests = _check_jobs(project, emit, check=check)
    settings = usual.settings
    pull_request_settings = for_pull_requests.settings if for_pull_requests else None
    path, site = locate_workflow(project.source, project.config, project.profile, out, settings)
    if settings.ci.install:
        origin = Origin(settings.ci.install)
    else:
        origin = find_origin(metadata.distribution("gpuwheel"), LocalHost())
    workflow = Workflow(site, settings, pull_request_settings, origin.install).data()
    text = as_yaml(workflow)

    existed = path.exists()
    present = path.read_text(encoding="utf-8", errors="replace") if existed else ""
    status: WorkflowStatus
    if present == text:
        status = "current"
    elif check:
        status = "stale"
    elif present.strip() and not is_generated(present):
        raise UsageError(
            f"gpuwheel did not write {shown_path(path)}",
            "Move it away, or choose another with --out.",
        )
    else:
        status = "written"
        with writing_to(path), replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="\n")
    return WorkflowReport(path, status, existed, list(workflow["jobs"]), origin.warning)


def plan_workflow_run(
    project: ProjectOptions, emit: Emit, *, unfinished: Path | None
) -> JobsReport:
    """Plan the jobs for the current event. Inside CI, also set them as this job's outputs."""
    usual = _usual_settings(project, emit)
    profile = project.profile
    if ci_service.event().is_pull_request:
        profile = pull_request_profile(usual, project.profile) or profile
    planned = _plan(replace(project, profile=profile), usual, emit)
    run_plan = plan_run(planned.jobs, planned.settings, unfinished)
    if run_plan.left_out:
        text = "the suites on Modal do not run: GitHub gives this pull request no secrets"
        emit(Notice(text, warning=True))
    ci_service.write_outputs(plan_outputs(run_plan, planned.settings, profile))
    return JobsReport(run_plan.jobs, profile, run_plan.publish)


def _check_jobs(
    project: ProjectOptions, emit: Emit, *, check: bool
) -> tuple[_Planned, _Planned | None]:
    """Plan the usual jobs, and those of pull requests if they have their own profile."""
    settings = _usual_settings(project, lambda _event: None)
    usual = _plan(project, settings, emit)
    profile = pull_request_profile(settings, project.profile)
    for_pull_requests = (
        _plan(replace(project, profile=profile), settings, emit) if profile else None
    )
    for planned in (usual, for_pull_requests or usual):
        if not (planned.is_whole or check):  # --check starts each run, and must not stop it.
            raise UsageError("no workflow was written, since some packages cannot be planned")
        if not planned.jobs:
            raise UsageError(
                "a workflow would have nothing to do",
                "Without wheels it needs [[tasks]] that select a cell.",
            )
    for problem in dict.fromkeys(predict_problems(usual.jobs, usual.settings)):
        emit(Notice(problem, warning=True))
    return usual, for_pull_requests


def _usual_settings(project: ProjectOptions, emit: Emit) -> Settings:
    """Return the settings of a local project or a fleet, without planning."""
    if not isinstance(parse_location(project.source or ".", Path.cwd()), Folder):
        raise UsageError(
            "a workflow belongs to a folder",
            "To build another's project, set `source` in a gpuwheel.toml.",
        )
    with open_request(project, CellOptions(), emit, ONLY_SETTINGS) as request:
        settings = request.settings
    if settings.packages and project.source and project.config:
        raise UsageError("a workflow builds the whole fleet, so give either SOURCE or --config")
    return settings


def _plan(project: ProjectOptions, usual: Settings, emit: Emit) -> _Planned:
    """Plan the jobs of a profile. One workflow serves all, so its own [ci] table is ignored."""
    fleet = find_fleet(project, CellOptions(), emit)
    if fleet:
        jobs, status = fleet_jobs(fleet, usual, emit)
        return _Planned(replace(workflow_settings(fleet), ci=usual.ci), jobs, status == 0)
    with open_request(project, CellOptions(), emit) as request:
        require_cells(request.plan)
        check_pypi_cells(request, emit)
    settings = replace(request.settings, ci=usual.ci)
    return _Planned(settings, plan_jobs(request.plan.cells, settings))
