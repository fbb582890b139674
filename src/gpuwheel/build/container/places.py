"""Decides which cells go into which container."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.hosts.engine import Mount
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.settings.template import cell_values

HOME = PurePosixPath("/home/gpuwheel")

_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@+-]*", re.ASCII)
_MOUNT = re.compile(r"(?s)(?P<source>.+):(?P<target>(?:/|~/).+?)(?::(?P<mode>ro|rw))?")


@dataclass(frozen=True)
class Container:
    """An image, and how it is started. Cells for which these are equal share one container."""

    image: str
    mounts: tuple[Mount, ...]
    options: tuple[str, ...]


Places = dict[Container | None, list[Cell]]  # None stands for this machine.


def place_cells(cells: Sequence[Cell], settings: Settings, base: Path) -> Places:
    """Group the cells by where they run. `base` is the folder of the settings file.

    Containers come first, so that a missing image is not found only after hours of building.
    """
    places: Places = {}
    for cell in cells:
        container = _container(cell, settings.for_cell(cell), base)
        places.setdefault(container, []).append(cell)
    return dict(sorted(places.items(), key=lambda place: place[0] is None))


def written_folders(places: Places) -> set[Path]:
    """Return the mounted caches, which are no part of the source even where they lie in it."""
    folders: set[Path] = set()
    for container in places:
        if container:
            folders.update(mount.source for mount in container.mounts if not mount.read_only)
    return folders


def _container(cell: Cell, settings: CellSettings, base: Path) -> Container | None:
    if not (settings.image and settings.image.text):
        return None
    values = cell_values(cell)
    image = settings.image.render(values)
    if not _IMAGE.fullmatch(image):
        message = f"{image!r} is not the name of an image, for {cell.id}{settings.where('image')}"
        raise UsageError(message)
    if cell.platform is Platform.WIN_AMD64:
        fix = 'Give it an override with image = "".'
        raise UsageError(f"{cell.id} cannot be built in a container{settings.where('image')}", fix)
    return Container(image, _mounts(settings, values, base), settings.container_options)


def _mounts(settings: CellSettings, values: Mapping[str, str], base: Path) -> tuple[Mount, ...]:
    mounts: dict[PurePosixPath, Mount] = {}
    for template in settings.mounts:
        text = template.render(values)
        parts = _MOUNT.fullmatch(text)
        if not parts:
            message = f"the mount {text!r} is not FOLDER:PATH{settings.where('mounts')}"
            raise UsageError(message, "PATH starts with / or ~/, as in ~/.cache/vcpkg:/vcpkg-cache")
        expanded = os.path.expanduser(parts["source"])  # noqa: PTH111 (never raises)
        source = Path(os.path.realpath(base / expanded))
        target = HOME / os.path.normpath(parts["target"]).removeprefix("~/")
        if target in mounts:
            raise UsageError(f"two mounts are at {parts['target']}{settings.where('mounts')}")
        mounts[target] = Mount(source, target, read_only=parts["mode"] == "ro")
    return tuple(mounts.values())
