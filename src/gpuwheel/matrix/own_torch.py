"""Finds the cells whose torch the project's own requirement rules out, before they compile."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Torch
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.sources.project import Project, requirement_name

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

REPLACEMENT = 'requires = ["torch=={torch_series}.*"]'
_PATCH_RELEASES = range(10)


def refused_torch_warnings(
    cells: Sequence[Cell], settings: Settings, project: Project
) -> list[str]:
    """Warn of the torches whose wheels would fail once they are compiled."""
    allowed = project.requires_torch
    if not allowed:
        return []
    refused: dict[str, None] = {}
    for cell in cells:
        if not cell.torch or _allows(allowed, cell.torch):
            continue
        if not _may_replace(settings.for_cell(cell)):
            refused[str(cell.torch)] = None
    if not refused:
        return []
    return [
        f"the project requires torch{allowed}, so its wheels for torch {', '.join(refused)} "
        f"will be refused once they are compiled; change that requirement, or set {REPLACEMENT}"
    ]


def _allows(allowed: "SpecifierSet", torch: Torch) -> bool:
    """Whether the requirement allows any version that this torch may stand for."""
    if torch.nightly:
        return True  # Only the download tells its version.
    if torch.release != torch.release.series:
        return str(torch.release) in allowed
    return any(f"{torch.release}.{patch}" in allowed for patch in _PATCH_RELEASES)


def _may_replace(settings: CellSettings) -> bool:
    """Whether the settings replace the requirement on torch, or have a command that may."""
    if any("torch" in command.text for command in settings.before_build):
        return True
    names = [requirement_name(each.text.partition("{")[0]) for each in settings.requires]
    return "torch" in names
