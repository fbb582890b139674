"""Gives each binary an RPATH that holds wherever the wheel is installed."""

import os
import posixpath
from collections.abc import Collection, Sequence
from pathlib import Path

from gpuwheel.core.libraries import cuda_library_of
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.elf import rpath_room
from gpuwheel.wheels.linkage import is_relative, searched_folders


def wanted_rpath(
    binary: Binary,
    binaries: Sequence[Binary],
    torch_libraries: Collection[str],
    cuda_major: int | None,
) -> tuple[str, ...]:
    """Its own relative entries, and one for each folder in site-packages that has a library it needs."""
    entries = list(filter(is_relative, binary.elf.rpath if binary.elf else ()))
    here = binary.installed.parent
    for name in binary.needed:
        library = cuda_library_of(name)
        if places := [other.installed.parent for other in binaries if other.path.name == name]:
            reached = searched_folders(entries, binary.installed)
            folder = None if reached & set(map(str, places)) else str(places[0])
        elif name in torch_libraries:
            folder = "/torch/lib"
        else:
            folder = (
                f"/{library.site_folder(cuda_major)}"
                if library and library.pypi and cuda_major
                else None
            )
        if folder:
            entries.append(f"$ORIGIN/{posixpath.relpath(folder, here)}".removesuffix("/."))
    return tuple(dict.fromkeys(entries))


def overwrite_rpath(path: Path, entries: Sequence[str]) -> bool:
    """Write `entries` over the RPATH that the launcher padded, leaving no trace of the old one.

    patchelf would leave as many bytes as the build's paths had. False if there is no room.
    """
    offset, room = rpath_room(path) or (0, 0)
    text = os.fsencode(":".join(entries) or "$ORIGIN")
    with path.open("r+b") as file:
        file.seek(offset)
        # The linker may store a symbol's name as the end of this text, unless it ends in the padding.
        if len(text) >= room or not file.read(room).rstrip(b"\0").endswith(b"//"):
            return False
        file.seek(offset)
        file.write(text.ljust(room, b"\0"))
    return True
