"""Finds the wheels of other projects that a wheel requires, in the folder that it lies in.

A package index would give another build of them, or only their sdist.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.ledger.files import SUPPORTING
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels
from gpuwheel.matrix.fleet import fits_beside
from gpuwheel.settings.model import Settings
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.wheel import Wheel


@dataclass(frozen=True)
class Sibling:
    """Another project's wheel, with the cell of the build in it that the test will load."""

    recorded_wheel: RecordedWheel
    cell: Cell

    @cached_property
    def wheel(self) -> Wheel:
        return self.recorded_wheel.wheel_for(self.cell)

    @property
    def requirements(self) -> list[Requirement]:
        return self.recorded_wheel.requirements_for(self.cell)


def find_siblings(
    requirements: Sequence[Requirement],
    folder: Path,
    cell: Cell,
    without: Collection[str],
    *,
    is_for_combined: bool = False,
) -> dict[str, Sibling]:
    """Return the wheels in `folder` that fit the cell and meet `requirements`, or those of theirs.

    The keys are the projects' normalised names. `without` names the projects to leave out.
    """
    names = {}
    for path in [*folder.glob("*.whl"), *folder.glob(f"{SUPPORTING}/*.whl")]:
        with suppress(UsageError):
            names[path] = WheelName.of_file(path)

    def preference(path: Path) -> tuple[object, ...]:
        # Whoever gets a combined wheel from PyPI gets no labelled sibling there.
        version = names[path].version
        is_same_kind = is_for_combined and not version.local
        return Version(version.public), is_same_kind, version, path

    best_first = sorted(names, key=preference, reverse=True)
    found: dict[str, Sibling] = {}
    pending = list(requirements)
    while pending:
        requirement = pending.pop(0)
        project = canonicalize_name(requirement.name)
        is_optional = "extra" in str(requirement.marker)
        if project in found or project in without or requirement.url or is_optional:
            continue
        for path in best_first:
            if not _meets(names[path], requirement, cell):
                continue
            (recorded_wheel,) = open_recorded_wheels([path], Settings())
            sibling = _fitting(recorded_wheel, cell)
            if sibling:
                found[project] = sibling
                pending += sibling.requirements
                break
    return found


def _meets(name: WheelName, requirement: Requirement, cell: Cell) -> bool:
    """Whether a wheel of this name meets the requirement, and installs on the cell's Python."""
    if canonicalize_name(name.distribution) != canonicalize_name(requirement.name) or name.variant:
        return False
    if name.platform != "any" and name.known_platform is not cell.platform:
        return False
    is_allowed = requirement.specifier.contains(name.version, prereleases=True)
    return is_allowed and name.installs_on(cell.python)


def _fitting(recorded_wheel: RecordedWheel, cell: Cell) -> Sibling | None:
    """Return the wheel as a sibling, if it fits the cell or has a build that does."""
    cells = [recorded_wheel.cell]
    if recorded_wheel.contents:
        cells = recorded_wheel.stands_for()
    for own in reversed(cells):  # As in the loader, the newest torch that fits wins.
        sibling = Sibling(recorded_wheel, own)
        if _is_pure(sibling.wheel.name) or fits_beside(_cell_served(sibling, cell), cell):
            return sibling
    return None


def _is_pure(name: WheelName) -> bool:
    """Whether a wheel of this name is for no particular accelerator or torch."""
    return name.platform == "any" and not name.version.local


def _cell_served(sibling: Sibling, cell: Cell) -> Cell:
    """Return the wheel's cell, moved as close to `cell` as its name and its binaries allow."""
    # `_meets` has read the tags, which may allow more than the wheel was planned for.
    served = replace(sibling.cell, python=cell.python, platform=cell.platform)
    if cell.torch in served.also_torches or _serves_later_torch(sibling, cell):
        return replace(served, torch=cell.torch)
    return served


def _serves_later_torch(sibling: Sibling, cell: Cell) -> bool:
    """Whether the wheel keeps to torch's stable ABI, and the cell has a later torch."""
    own, wheel = sibling.cell.torch, sibling.wheel
    if not (own and cell.torch):
        return False
    is_later = not cell.torch.nightly and cell.torch.release.series > own.release.series
    uses_torch = any(binary.uses_torch for binary in wheel.binaries)
    uses_cxx_api = any(binary.torch_cxx_imports for binary in wheel.binaries)
    return is_later and uses_torch and not uses_cxx_api and "torch" not in str(wheel.name.version)
