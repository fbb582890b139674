"""Fits the matrix of a fleet to each of its packages, and the cells of two packages together."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.environment import Environment
from gpuwheel.core.versions import Python, Torch
from gpuwheel.matrix.plan import platforms_of, pythons_of, whole_matrix
from gpuwheel.settings.model import Settings
from gpuwheel.settings.selector import Selector, Test, stands_for
from gpuwheel.sources.project import Project

if TYPE_CHECKING:
    from packaging.markers import Marker


def without_torch(settings: Settings) -> Settings:
    """Return the settings of a package without torch, which gets each accelerator of the matrix."""
    if not settings.torch:
        return settings
    cudas = {cuda.series: cuda for cuda in settings.cuda or ()}  # These may name a patch.
    rocms = {rocm.series: rocm for rocm in settings.rocm}
    has_cpu = settings.cpu
    for cell in whole_matrix(settings, Project()):  # A torch may bring its own accelerator.
        if cell.cuda:
            cudas.setdefault(cell.cuda, cell.cuda)
        elif cell.rocm:
            rocms.setdefault(cell.rocm, cell.rocm)
        else:
            has_cpu = True
    only = []
    for selector in settings.only:
        axes = {axis: tests for axis, tests in selector.axes.items() if axis != "torch"}
        only.append(Selector(axes))
    label = settings.local_version
    if label and any(field.startswith("torch") for field in label.fields):
        label = None
    return replace(
        settings,
        torch=(),
        local_version=label,
        cuda=tuple(cudas.values()),
        rocm=tuple(rocms.values()),
        cpu=has_cpu,
        cxx11_abi=(),
        only=tuple(only),
        expect_cells=None,
    )


def within_marker(settings: Settings, marker: "Marker") -> Settings:
    """Exclude the cells for which a requirement's marker does not hold."""
    return _excluding(settings, lambda cell: not _holds(marker, cell.python, cell.platform))


def with_pinned_torches(
    settings: Settings, pins: Sequence[tuple[Torch, "Marker | None"]]
) -> Settings:
    """Build against the torches of a requirements file, each where its marker holds."""

    def is_unwanted(cell: Cell) -> bool:
        for torch, marker in pins:
            is_its_build = torch.build in ("", str(cell.accelerator))
            is_its_torch = is_its_build and replace(torch, build="") == cell.torch
            if is_its_torch and (marker is None or _holds(marker, cell.python, cell.platform)):
                return False
        return cell.torch is not None

    torches = tuple(dict.fromkeys(torch for torch, _ in pins))
    return _excluding(replace(settings, torch=torches), is_unwanted)


def _excluding(settings: Settings, test: Test) -> Settings:
    selector = Selector({"marker": [test]})
    return replace(settings, exclude=(*settings.exclude, selector), expect_cells=None)


def holds_anywhere(marker: "Marker", settings: Settings, matched: Environment | None) -> bool:
    """Whether a marker holds for any Python and platform of the matrix, or for that of --match."""
    if matched:
        return _holds(marker, matched.python, matched.platform, matched.python_version)
    pairs = itertools.product(pythons_of(settings), platforms_of(settings))
    return any(_holds(marker, python, platform) for python, platform in pairs)


def holds_for(marker: "Marker", cell: Cell, settings: Settings) -> bool:
    """Whether a marker holds for a cell of these settings."""
    if settings.matched:
        return holds_anywhere(marker, settings, settings.matched)
    return _holds(marker, cell.python, cell.platform)


def _holds(marker: "Marker", python: Python, platform: Platform, full_version: str = "") -> bool:
    environment = {
        "python_version": str(python.release),
        "python_full_version": full_version or f"{python.release}.99",  # A cell has the newest.
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": platform.machine,
    }
    if platform is Platform.WIN_AMD64:
        environment |= {
            "os_name": "nt",
            "sys_platform": "win32",
            "platform_system": "Windows",
            "platform_machine": "AMD64",
        }
    return marker.evaluate(environment)


def fits_beside(other: Cell, cell: Cell) -> bool:
    """Whether the wheel of `other` belongs in an environment that was made for `cell`."""
    if (other.platform, other.accelerator) != (cell.platform, cell.accelerator):
        return False
    is_same_abi = (other.cxx11_abi, other.vendor_torch) == (cell.cxx11_abi, cell.vendor_torch)
    if other.torch and cell.torch and not is_same_abi:
        return False
    for served in stands_for(other):
        if served.python == cell.python and _can_share_torch(served.torch, cell.torch):
            return True
    return False


def _can_share_torch(one: Torch | None, other: Torch | None) -> bool:
    if one is None or other is None or one == other:
        return True
    if one.nightly or other.nightly:
        return False
    facts = compat.torch_facts(one)
    return facts is not None and facts == compat.torch_facts(other)  # 2.11 may mean 2.11.0.


def fitting_cell(others: Iterable[Cell], cell: Cell) -> Cell | None:
    """Return the first of another package's cells whose wheel fits beside that of `cell`."""
    for other in others:
        if fits_beside(other, cell):
            return other
    return None
