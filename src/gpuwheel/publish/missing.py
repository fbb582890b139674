"""Whether a target has a cell's wheel, judged by file names alone, so that nothing need be built to know."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python
from gpuwheel.matrix.labels import render_build_number, render_label
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import cell_values
from gpuwheel.wheels.archive import WheelName


@dataclass(frozen=True)
class ProjectVersion:
    """One version of one project."""

    project: str  # empty where only a build would tell
    version: Version
    commit: str | None


def lacking_cells(
    destinations: Sequence[Destination],
    cells: Sequence[Cell],
    project_version: ProjectVersion,
    settings: Settings,
) -> set[Cell]:
    lacking = set()
    for destination in destinations:
        table = destination.settings
        selected = [cell for cell in cells if table.select.takes_wheel_of(cell)]
        absent = []
        if table.wheels:
            absent = [
                cell
                for cell in selected
                if not has_cell(destination, cell, project_version, settings)
            ]
        is_sdist_left = selected and not absent and table.takes_sdist
        if is_sdist_left and not has_sdist(destination, selected[0], project_version):
            absent = selected[:1]  # its build makes the sdist
        lacking.update(absent)
    return lacking


def has_sdist(destination: Destination, cell: Cell, project_version: ProjectVersion) -> bool:
    names = destination.target.listing(project_version.project, cell, {}).names
    return any(
        is_sdist_of(name, project_version.project, project_version.version) for name in names
    )


def is_sdist_of(file: str, project: str, version: Version) -> bool:
    with suppress(ValueError):
        return parse_sdist_filename(file) == (canonicalize_name(project), Version(version.public))
    return False


def has_cell(
    destination: Destination, cell: Cell, project_version: ProjectVersion, settings: Settings
) -> bool:
    values = cell_values(cell) | {"version": project_version.version.public}
    values |= {"commit": project_version.commit[:7]} if project_version.commit else {}
    label = render_label(cell, settings, values) if destination.settings.kind.takes_labels else ""
    number = render_build_number(cell, settings, values)
    listing = destination.target.listing(project_version.project, cell, values)
    return any(
        _has_label(name.version, label, project_version.version)
        and number in ("", name.build)
        and (name.platform == "any" or name.known_platform is cell.platform)
        and _suits(name, cell.python)
        for name in listing.wheels_of(project_version.project, project_version.version)
    )


def _has_label(version: Version, label: str, own: Version) -> bool:
    """The label follows any local part that the project has itself."""
    if not label:
        return version.local in (None, own.local)
    return f".{version.local}".endswith(f".{label}") and f"{version.local}.".startswith(
        f"{own.local}." if own.local else ""
    )


def _suits(name: WheelName, python: Python) -> bool:
    if name.abi.startswith("cp"):
        return name.abi.removesuffix("m") == python.tag
    oldest = (name.oldest_python or Python(0)).minor
    if name.abi == "none":
        return oldest == python.minor if name.python.startswith("cp") else oldest <= python.minor
    return oldest <= python.minor and (not python.free_threaded or "abi3t" in name.abi)
