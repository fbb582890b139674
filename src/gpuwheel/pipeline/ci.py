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
from gpuwheel.pipeline.missing import check_pypi_cells
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.request import Request, open_request, require_cells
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

    settings, pull_request_settings = _workflow_settings(project, emit)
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
    usual = _read(project, emit, planned=False).settings
    profile = None
    if ci_service.event().is_pull_request:
        profile = pull_request_profile(usual, project.profile)
    if profile:
        request = _read_for_pull_requests(project, profile, usual, emit)
    else:
        profile = project.profile
        request = _read(project, emit)
    run_plan = plan_run(request.plan.cells, request.settings, unfinished)
    if run_plan.left_out:
        text = "the suites on Modal do not run: GitHub gives this pull request no secrets"
        emit(Notice(text, warning=True))
    ci_service.write_outputs(plan_outputs(run_plan, request.settings, profile))
    return JobsReport(run_plan.jobs, profile, run_plan.publish)


def _workflow_settings(project: ProjectOptions, emit: Emit) -> tuple[Settings, Settings | None]:
    """Return the usual settings, and those of pull requests if they have their own profile."""
    request = _read(project, emit)
    settings = request.settings
    profile = pull_request_profile(settings, project.profile)
    for_pull_requests = None
    if profile:
        for_pull_requests = _read_for_pull_requests(project, profile, settings, emit)
    for problem in dict.fromkeys(predict_problems(_require_jobs(request), settings)):
        emit(Notice(problem, warning=True))
    if for_pull_requests is None:
        return settings, None
    _require_jobs(for_pull_requests)
    return settings, for_pull_requests.settings


def _require_jobs(request: Request) -> list[Job]:
    """Return the jobs of a run, and fail if there is none."""
    jobs = plan_jobs(request.plan.cells, request.settings)
    if not jobs:
        raise UsageError(
            "a workflow would have nothing to do",
            "Without wheels it needs [[tasks]] that select a cell.",
        )
    return jobs


def _read(project: ProjectOptions, emit: Emit, *, planned: bool = True) -> Request:
    """Read the settings of a local project, and plan its cells unless `planned` is false."""
    if not isinstance(parse_location(project.source or ".", Path.cwd()), Folder):
        raise UsageError(
            "a workflow belongs to a folder",
            "To build another's project, set `source` in a gpuwheel.toml.",
        )
    with open_request(project, CellOptions(), emit, planned=lambda _settings: planned) as request:
        if planned:
            require_cells(request.plan)
            check_pypi_cells(request, emit)
        return request


def _read_for_pull_requests(
    project: ProjectOptions, profile: str, usual: Settings, emit: Emit
) -> Request:
    """Read the project with the profile of pull requests.

    One workflow serves all events, so the profile's own [ci] table is ignored.
    """
    request = _read(replace(project, profile=profile), emit)
    return replace(request, settings=replace(request.settings, ci=usual.ci))
