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
    """Return the binary's own relative entries, and one for each other folder that it needs.

    `binaries` are all those of its wheel. Folders are spelled as if site-packages were the root.
    """
    entries = []
    if binary.elf:
        entries = list(filter(is_relative, binary.elf.rpath))
    for name in binary.needed:
        in_wheel = [str(other.installed.parent) for other in binaries if other.path.name == name]
        library = cuda_library_of(name)
        if in_wheel:
            if searched_folders(entries, binary.installed) & set(in_wheel):
                continue
            folder = in_wheel[0]
        elif name in torch_libraries:
            folder = "/torch/lib"
        elif library and library.pypi and cuda_major:
            folder = f"/{library.site_folder(cuda_major)}"
        else:
            continue
        relative = posixpath.relpath(folder, binary.installed.parent)
        entries.append(f"$ORIGIN/{relative}".removesuffix("/."))
    return tuple(dict.fromkeys(entries))


def overwrite_rpath(path: Path, entries: Sequence[str]) -> bool:
    """Write `entries` over the RPATH that the launcher padded, leaving no trace of the old one.

    Return False if there is no room. patchelf would leave as many bytes as the build's paths had,
    so the wheel would depend on where it was built.
    """
    offset, room = rpath_room(path) or (0, 0)
    text = os.fsencode(":".join(entries) or "$ORIGIN")
    with path.open("r+b") as file:
        file.seek(offset)
        # Unless the old RPATH ends in padding, the linker may share its tail with a symbol's name.
        is_padded = file.read(room).rstrip(b"\0").endswith(b"//")
        if len(text) >= room or not is_padded:
            return False
        file.seek(offset)
        file.write(text.ljust(room, b"\0"))
    return True
