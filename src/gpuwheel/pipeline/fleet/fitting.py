"""Fits the settings of a whole fleet to one of its packages."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuwheel.core.environment import Environment
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.files import shown_path
from gpuwheel.matrix.fleet import with_pinned_torches, within_marker, without_torch
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder
from gpuwheel.sources.project import Project, has_project
from gpuwheel.sources.stable_abi import includes_torch


def fit_to_package(
    settings: Settings, package: Package, project: Project, folder: Path | None, emit: Emit
) -> Settings:
    """Leave out the torches that the package does not use, and the cells that its marker rules out.

    `folder` holds the project, unless its source was not fetched.
    """
    own = _own_keys(settings, package)
    if folder and isinstance(package.location, Folder) and not has_project(folder):
        text = f"the folder {shown_path(folder)} has neither a pyproject.toml nor a setup.py"
        hint = f"for a package on the index, give a version, as in {package.name}>0"
        emit(Notice(f"{text} ({hint})", warning=True))
    if package.torch_lines and not (settings.torch or "torch" in own):
        markers = [line.marker for line in package.torch_lines]
        settings = with_pinned_torches(settings, list(zip(package.torches, markers, strict=True)))
    if own.get("torch") == ():
        is_own_axis = "cuda" in own or "rocm" in own
        settings = without_torch(replace(settings, torch=() if is_own_axis else package.torches))
    elif "torch" not in own and settings.torch and folder and not _uses_torch(project, folder):
        text = "it does not build against torch, so it gets a wheel for each CUDA or ROCm instead"
        emit(Notice(f"{text} (if it does, give it `torch` in [[packages]])"))
        settings = without_torch(settings)
    if not settings.torch and "combine" not in own:
        settings = replace(settings, combine=False)
    if package.marker:
        settings = within_marker(settings, package.marker)
    return settings


def takes_torch_of(
    environment: Environment,
    settings: Settings,
    package: Package,
    project: Project,
    folder: Path | None,
) -> bool:
    """Whether --match builds the package against torch. `settings` are already fitted to it."""
    own = _own_keys(settings, package)
    if "torch" in own:
        return bool(own["torch"])
    if settings.torch or project.mentions_torch:
        return True
    return bool(environment.torch and folder and includes_torch(folder))


def _own_keys(settings: Settings, package: Package) -> Mapping[str, Any]:
    if package.table is None:
        return {}
    return settings.packages[package.table].layer.values


def _uses_torch(project: Project, folder: Path) -> bool:
    return project.mentions_torch or includes_torch(folder)
