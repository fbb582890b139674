"""Finds the cells whose wheels a target lacks. It goes by file names, so it needs no build."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.versions import Python
from gpuwheel.matrix.labels import render_build_number, render_label
from gpuwheel.matrix.plan import Plan
from gpuwheel.publish.combined_plan import Combination, planned_combinations
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import cell_values
from gpuwheel.wheels.archive import WheelName


@dataclass(frozen=True)
class ProjectVersion:
    """One version of one project."""

    project: str  # It is empty if only a build would tell the name.
    version: Version
    commit: str | None


@dataclass
class Lack:
    """What the targets lack of one version."""

    cells: set[Cell] = field(default_factory=set)  # These must be built.
    # These targets have a combined wheel, whose name does not tell which builds it holds.
    with_combined: list[str] = field(default_factory=list)


def find_lack(
    destinations: Sequence[Destination],
    plan: Plan,
    project_version: ProjectVersion,
    settings: Settings,
) -> Lack:
    """Find the cells that must be built because some target lacks a file that is made of them."""
    lack = Lack()
    combinations = planned_combinations(plan) if settings.combine else []
    for destination in destinations:
        table = destination.settings
        # Each of these is the cells that one of the target's wheels is made of.
        present: list[Sequence[Cell]] = []
        absent: list[Sequence[Cell]] = []
        for combination in combinations:
            if not combination.is_taken_by(table):
                continue
            if has_combined(destination, combination, project_version, settings):
                present.append(combination.cells)
            else:
                absent.append(combination.cells)
        if present:
            lack.with_combined.append(destination.target.title)
        for cell in plan.cells:
            if not table.select.takes_wheel_of(cell):
                continue
            if not table.wheels:
                present.append([cell])
            elif settings.combine and not table.kind.takes_labels:
                break  # It takes only combined wheels.
            elif has_cell(destination, cell, project_version, settings):
                present.append([cell])
            else:
                absent.append([cell])
        # Any build also makes the sdist, so it needs a wheel of its own only if none is absent.
        needs_wheel_for_sdist = table.takes_sdist and present and not absent
        if needs_wheel_for_sdist and not has_sdist(destination, present[0][0], project_version):
            absent.append(present[0])
        lack.cells.update(*absent)
    return lack


def cells_for_project(planned: Sequence[Cell], built: Sequence[Cell]) -> Sequence[Cell]:
    """Return the cells that a project needs, given those of the wheels that it has.

    Projects may share a matrix. One without torch needs a single wheel for all of its torches.
    """
    if not built or any(cell.torch for cell in built):
        return planned
    cells = {}
    for cell in planned:
        own = cell
        if cell.torch:
            own = replace(cell, torch=None, torch_build=None, also_torches=(), cxx11_abi=None)
        cells[own.id] = own
    return list(cells.values())


def has_sdist(destination: Destination, cell: Cell, project_version: ProjectVersion) -> bool:
    """Whether the target has this version's sdist, in the place of the cell's wheel."""
    project = project_version.project
    listing = destination.target.listing(project, cell, {})
    return any(_is_sdist_of(name, project, project_version.version) for name in listing.names)


def _is_sdist_of(file: str, project: str, version: Version) -> bool:
    with suppress(ValueError):
        return parse_sdist_filename(file) == (canonicalize_name(project), Version(version.public))
    return False


def has_cell(
    destination: Destination, cell: Cell, project_version: ProjectVersion, settings: Settings
) -> bool:
    """Whether the target has a wheel of this version that serves the cell."""
    project, version = project_version.project, project_version.version
    values = _values(cell, project_version)
    label = ""
    if destination.settings.kind.takes_labels:
        label = render_label(cell, settings, values)
    build_number = render_build_number(cell, settings, values)
    listing = destination.target.listing(project, cell, values)
    return any(
        _has_label(name.version, label, version)
        and build_number in ("", name.build)
        and _installs_for(name, cell.python, cell.platform)
        for name in listing.wheels_of(project, version)
    )


def has_combined(
    destination: Destination,
    combination: Combination,
    project_version: ProjectVersion,
    settings: Settings,
) -> bool:
    """Whether the target has a wheel with the name of this combined wheel."""
    project, version = project_version.project, project_version.version
    cells = combination.cells
    numbers = {
        render_build_number(cell, settings, _values(cell, project_version)) for cell in cells
    }
    build_number = numbers.pop() if len(numbers) == 1 else ""
    pythons = {cell.python for cell in cells}
    listing = destination.target.listing(project, None, _values(cells[-1], project_version))
    for name in listing.wheels_of(project, version):
        # With abi3, an older Python's wheel installs too, but lacks the torches that start later.
        if len(pythons) > 1 and name.oldest_python != Python(max(pythons).minor):
            continue
        is_same_release = not name.version.local and build_number in ("", name.build)
        if is_same_release and _installs_for(name, combination.python, combination.platform):
            return True
    return False


def _installs_for(name: WheelName, python: Python, platform: Platform) -> bool:
    return (name.platform == "any" or name.known_platform is platform) and name.installs_on(python)


def would_be_found(
    name: WheelName, cell: Cell, project_version: ProjectVersion, settings: Settings
) -> bool:
    """Whether `has_cell` will take a wheel of this name for the cell's, once it is published."""
    project, version = project_version.project, project_version.version
    label = render_label(cell, settings, _values(cell, project_version))
    is_listed = bool(Listing([str(name)]).wheels_of(project, version))
    return is_listed and _has_label(name.version, label, version)


def _values(cell: Cell, project_version: ProjectVersion) -> dict[str, str]:
    values = cell_values(cell) | {"version": project_version.version.public}
    if project_version.commit:
        values["commit"] = project_version.commit[:7]
    return values


def _has_label(version: Version, label: str, own: Version) -> bool:
    """Whether `version` ends with `label`, after any local part of the project's `own` version."""
    if not label:
        return version.local in (None, own.local)
    if own.local and not f"{version.local}.".startswith(f"{own.local}."):
        return False
    return f".{version.local}".endswith(f".{label}")
