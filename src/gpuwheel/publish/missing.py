"""Finds the cells whose wheels a target lacks. It goes by file names, so it needs no build."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.cell import Cell
from gpuwheel.matrix.labels import render_build_number, render_label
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


def lacking_cells(
    destinations: Sequence[Destination],
    cells: Sequence[Cell],
    project_version: ProjectVersion,
    settings: Settings,
) -> set[Cell]:
    """Return the cells that must be built because some target lacks a file of theirs."""
    lacking = set()
    for destination in destinations:
        table = destination.settings
        selected = [cell for cell in cells if table.select.takes_wheel_of(cell)]
        absent = []
        for cell in selected:
            if table.wheels and not has_cell(destination, cell, project_version, settings):
                absent.append(cell)
        lacking.update(absent)
        # Any build also makes the sdist, so it needs a cell of its own only if no wheel is absent.
        needs_cell_for_sdist = table.takes_sdist and selected and not absent
        if needs_cell_for_sdist and not has_sdist(destination, selected[0], project_version):
            lacking.add(selected[0])
    return lacking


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
        and (name.platform == "any" or name.known_platform is cell.platform)
        and name.installs_on(cell.python)
        for name in listing.wheels_of(project, version)
    )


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
