"""Fits the settings of a whole fleet to one of its packages."""

from dataclasses import replace
from pathlib import Path

from gpuwheel.core.events import Emit, Notice
from gpuwheel.matrix.fleet import with_pinned_torches, within_marker, without_torch
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import Project
from gpuwheel.sources.stable_abi import includes_torch


def fit_to_package(
    settings: Settings, package: Package, project: Project, folder: Path | None, emit: Emit
) -> Settings:
    """Leave out the torches that the package does not use, and the cells that its marker rules out.

    `folder` holds the project, unless its source was not fetched.
    """
    own = {} if package.table is None else settings.packages[package.table].layer.values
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


def _uses_torch(project: Project, folder: Path) -> bool:
    return project.mentions_torch or includes_torch(folder)
