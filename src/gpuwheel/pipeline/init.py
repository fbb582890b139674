"""Reads a project, and writes its first settings."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.core.files import shown_path
from gpuwheel.init import writing
from gpuwheel.init.draft import draft
from gpuwheel.init.traits import read_traits
from gpuwheel.matrix.plan import Plan, make_plan
from gpuwheel.pipeline.options import ProjectOptions
from gpuwheel.pipeline.request import fetched, require_cells
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.sources.location import Folder, Git, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project


@dataclass(frozen=True)
class InitReport:
    """The new settings, their file, and the plan that they give."""

    path: Path
    text: str
    plan: Plan
    is_dry_run: bool
    has_gpu_source: bool
    build_source: str | None  # This is the SOURCE that `build` needs to find these settings.


def init(options: ProjectOptions, emit: Emit, *, dry_run: bool) -> InitReport:
    """Draft settings that take their axes from `options`, and write them unless `dry_run`.

    A local project gets them in its own folder, and a remote one in the current folder.
    """
    given = load_settings(None, None, options.overrides())
    location = parse_location(options.source or ".", Path.cwd())
    subdirectory = location.subdirectory if isinstance(location, Git) else ""
    with fetched(location, emit) as root:
        folder = project_folder(root, subdirectory)
        traits = read_traits(folder)
        project = read_project(folder)

    if isinstance(location, Folder):
        file = writing.file_for(folder)
        remote_source, build_source = None, options.source
    else:
        file = Path.cwd() / "gpuwheel.toml"
        remote_source, build_source = options.source, None
        if isinstance(location, Requirement) and project.version:
            # The version is pinned, because a later release may need other settings.
            remote_source = f"{location.name}=={project.version}"
        project = Project()  # Other commands plan without reading a remote source.

    present = find_settings_file(file.parent)
    if present and not dry_run:
        raise UsageError(
            f"{shown_path(present)} has settings already",
            "--dry-run prints new ones, to compare or to paste.",
        )
    table = writing.TABLE if file.name == "pyproject.toml" else ""
    text = draft(traits, given, remote_source, table)
    plan = _plan_of(text, project)
    if not dry_run:
        writing.append(file, text)
    return InitReport(file, text, plan, dry_run, traits.has_cuda or traits.has_hip, build_source)


def _plan_of(text: str, project: Project) -> Plan:
    """Return the plan that the new settings give, and fail if it has no cell."""
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
        file = Path(scratch, "gpuwheel.toml")
        file.write_text(text, encoding="utf-8")
        plan = make_plan(load_settings(file, shown="the new settings"), project)
    require_cells(plan)
    return plan
