"""Finds the GPU code in a file, from the headers of CUDA's fat binary containers.

cuobjdump is no substitute: it drops the `f` suffix, misses containers outside the usual sections and
stops at valid files from other toolkits. Headers are never compressed, so no payload is read.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.arch import Arch, Targets

Buffer = bytes | mmap.mmap
Kind = Literal["ptx", "sass", "lto", "unknown"]

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # with the version and the header's size
_CONTAINER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQ12xI8xQ16x")  # kind, header size, payload size, architecture, flags
_KINDS: dict[int, Kind] = {1: "ptx", 2: "sass", 8: "lto"}
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}  # the cubin itself does not record its suffix


@dataclass(frozen=True)
class Image:
    kind: Kind
    arch: Arch
    size: int


@dataclass(frozen=True)
class Container:
    """The GPU code of one source file."""

    images: tuple[Image, ...]

    @property
    def targets(self) -> Targets:
        return Targets.of(*([i.arch for i in self.images if i.kind == kind] for kind in ("sass", "ptx")))


def find_containers(data: Buffer) -> Iterator[Container]:
    """Scan all of `data`: containers also live in .data and in archives. A false hit fails to chain."""
    position = 0
    while 0 <= (position := data.find(_MAGIC, position)) <= len(data) - _CONTAINER.size:
        start = position + _CONTAINER.size
        end = start + _CONTAINER.unpack_from(data, position)[0]
        images = _images(data, start, end) if end <= len(data) else ()
        if images:
            yield Container(images)
        position = end if images else position + 1


def _images(data: Buffer, position: int, end: int) -> tuple[Image, ...]:
    images = []
    while position + _ENTRY.size <= end:
        kind, header_size, size, number, flags = _ENTRY.unpack_from(data, position)
        if header_size < _ENTRY.size:
            return ()
        suffix = next((suffix for flag, suffix in _SUFFIX_FLAGS.items() if flags & flag), "")
        images.append(Image(_KINDS.get(kind, "unknown"), Arch(number=number, suffix=suffix), size))
        position += header_size + size
    return tuple(images) if position == end else ()


def loose_code(data: Buffer) -> Container | None:
    """The code in a bare cubin or PTX file, which a project loads through the driver."""
    if data[:4] == b"\x7fELF":
        if len(data) < 64 or data[18:20] != struct.pack("<H", 190):
            return None
        number = data[49] if data[7] == 0x41 else data[48]  # its place in e_flags moved with the OS ABI
        return Container((Image("sass", Arch(number=number), len(data)),))
    if match := re.search(rb"(?m)^\.version .*\n\.target (sm_[1-9][0-9]{1,2}[af]?)\b", data[:4096]):
        return Container((Image("ptx", Arch.parse(match[1].decode()), len(data)),))
    return None
