"""Which cells go into which container."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.hosts.engine import Mount
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import cell_values

HOME = PurePosixPath("/home/gpuwheel")

_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@+-]*", re.ASCII)
_MOUNT = re.compile(r"(?s)(.+):((?:/|~/).+?)(?::(ro|rw))?")


@dataclass(frozen=True)
class Container:
    image: str
    mounts: tuple[Mount, ...]
    options: tuple[str, ...]


Places = dict[Container | None, list[Cell]]  # None is this machine


def place_cells(cells: Sequence[Cell], settings: Settings, base: Path) -> Places:
    """Containers come first, since a missing image should not wait for hours. `base` has the settings file."""
    places: Places = {}
    for cell in cells:
        places.setdefault(_container(cell, settings, base), []).append(cell)
    return dict(sorted(places.items(), key=lambda place: place[0] is None))


def written_folders(places: Places) -> set[Path]:
    """The mounted caches, which are no part of the source even where they lie in it."""
    return {
        mount.source
        for container in places
        if container
        for mount in container.mounts
        if not mount.read_only
    }


def _container(cell: Cell, every: Settings, base: Path) -> Container | None:
    settings, values = every.for_cell(cell), cell_values(cell)
    if not (settings.image and settings.image.text):
        return None
    if not _IMAGE.fullmatch(image := settings.image.render(values)):
        raise UsageError(
            f"{image!r} is not the name of an image, for {cell.id}{settings.where('image')}"
        )
    if cell.platform is Platform.WIN_AMD64:
        fix = 'Give it an override with image = "".'
        raise UsageError(f"{cell.id} cannot be built in a container{settings.where('image')}", fix)
    mounts: dict[PurePosixPath, Mount] = {}
    for text in (template.render(values) for template in settings.mounts):
        if not (parts := _MOUNT.fullmatch(text)):
            fix = "PATH starts with / or ~/, as in ~/.cache/vcpkg:/vcpkg-cache"
            raise UsageError(
                f"the mount {text!r} is not FOLDER:PATH{settings.where('mounts')}", fix
            )
        source = Path(os.path.realpath(base / os.path.expanduser(parts[1])))  # noqa: PTH111 (never raises)
        target = HOME / os.path.normpath(parts[2]).removeprefix("~/")
        if target in mounts:
            raise UsageError(f"two mounts are at {parts[2]}{settings.where('mounts')}")
        mounts[target] = Mount(source, target, parts[3] == "ro")
    return Container(image, tuple(mounts.values()), settings.container_options)
