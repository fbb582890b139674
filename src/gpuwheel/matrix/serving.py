"""Applies what a project shows about the Pythons and torches that one of its wheels serves."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.cell import Cell
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import Project, text_of
from gpuwheel.sources.stable_abi import StableAbi, find_stable_abi

_TORCH_FIELDS = {"torch", "torch_series", "cell"}
_CHANGES_TORCH = re.compile(r"(?mi)^-.*\btorch[ (]*[<>=!~]")


def after_patches(project: Project, patches: Sequence[Path]) -> Project:
    """Forget what the patches may change, since the plan reads the original files."""
    if project.requires_torch and any(_CHANGES_TORCH.search(text_of(patch)) for patch in patches):
        project = replace(project, requires_torch=None)
    if project.tag_is_in_setup_py and any("setup.py" in text_of(patch) for patch in patches):
        return replace(project, abi3=False, is_abi_none=False, tag_is_in_setup_py=False)
    return project


def with_stable_abi(settings: Settings, folder: Path, recorded: Sequence[Cell]) -> Settings:
    """Turn `stable-abi` on where the project keeps to it and the settings leave it open."""
    if "stable_abi" in settings.places or settings.patches or _tell_torches_apart(settings):
        return settings
    found = find_stable_abi(folder)
    if found is None or not holds_for_matrix(found, settings):
        return settings
    if not found.holds_for_rocm and any(cell.rocm for cell in recorded):
        return settings
    return replace(settings, stable_abi=True)


def holds_for_matrix(found: StableAbi, settings: Settings) -> bool:
    """Whether the stable ABI holds for every cell. The setting cannot differ by cell."""
    has_rocm = settings.rocm or any(torch.build.startswith("rocm") for torch in settings.torch)
    if has_rocm and not found.holds_for_rocm:
        return False
    return all(torch.nightly or torch.release >= found.oldest for torch in settings.torch)


def _tell_torches_apart(settings: Settings) -> bool:
    """Whether the settings are written for a wheel for each torch."""
    if settings.expect_cells is not None and len(settings.torch) > 1:
        return True
    if any("torch" in override.select.axes for override in settings.overrides):
        return True
    layers = [settings, *(settings.under(override.layer) for override in settings.overrides)]
    templates = [layer.local_version for layer in layers]
    templates += [target.variant for target in settings.publish]
    return any(template.fields & _TORCH_FIELDS for template in templates if template)


def describe_findings(settings: Settings, project: Project, cells: Sequence[Cell]) -> str:
    """Return one line on what was read from the project and changes the plan, or nothing."""
    facts, served, keys = [], [], []
    if settings.abi3 is None and any(cell.also_pythons for cell in cells):
        facts.append("needs no Python ABI" if project.is_abi_none else "is abi3")
        served.append("Pythons")
        keys.append("`abi3 = false`")
    is_found = settings.stable_abi and "stable_abi" not in settings.places
    if is_found and any(cell.torch and not cell.vendor_torch for cell in cells):
        facts.append("uses torch's stable ABI")
        served.append("torches")
        keys.append("`stable-abi = false`")
    if not facts:
        return ""
    return (
        f"the project {' and '.join(facts)}, so a wheel also serves later {' and '.join(served)}"
        f" (if not, set {' or '.join(keys)})"
    )
