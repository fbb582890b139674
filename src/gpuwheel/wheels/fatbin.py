"""Finds CUDA code in a file, from the headers of its fat binary containers.

cuobjdump is no substitute: it drops the `f` suffix, misses containers outside the usual sections and
stops at valid files from other toolkits. Headers are never compressed, so only the smallest payloads are unpacked.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache

from gpuwheel.core.arch import Arch
from gpuwheel.core.gpus import toolkit_of_ptx
from gpuwheel.core.versions import Release
from gpuwheel.wheels.gpu_code import CodeContainer, Image, Kind
from gpuwheel.wheels.view import Damaged, View

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # with the version and the header's size
_CONTAINER = struct.Struct("<8xQ")
_ENTRY = struct.Struct(
    "<H2xIQ8xHHI8xQ16x"
)  # kind, header size, payload size, minor, major, architecture, flags
_KINDS: dict[int, Kind] = {1: "ptx", 2: "sass", 8: "lto"}
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}  # the cubin itself does not record its suffix
_LZ4, _ZSTD = 0x2000, 0x8000
_NEW_CUBIN_ABI = 0x41
_LARGEST_EMPTY = 8192

_arch = lru_cache(1000)(Arch)


def find_containers(view: View, sections: Mapping[str, range]) -> Iterator[CodeContainer]:
    """Scan the whole file: containers also live in .data and in archives. A false hit there fails to chain."""
    relocatable, position = sections.get("__nv_relfatbin", range(0)), 0
    while 0 <= (position := view.find(_MAGIC, position)) <= view.size - _CONTAINER.size:
        start = position + _CONTAINER.size
        end = start + view.unpack(_CONTAINER, position)[0]
        images = _images(view, start, end) if end <= view.size else None
        if images:
            yield CodeContainer(images, position in relocatable)
        elif images is None and (
            position in relocatable or position in sections.get(".nv_fatbin", ())
        ):
            raise Damaged(f"the sizes in its CUDA code at offset {position:,} do not add up")
        position = end if images else position + 1


def _images(view: View, position: int, end: int) -> tuple[Image, ...] | None:
    images: list[Image] = []
    while position + _ENTRY.size <= end:
        code, header_size, size, minor, major, number, flags = view.unpack(_ENTRY, position)
        if header_size < _ENTRY.size or position + header_size + size > end:
            return None
        kind, toolkit = _KINDS.get(code, "unknown"), None
        if kind == "ptx":
            toolkit = toolkit_of_ptx(major, minor)
        elif kind == "sass" and not images and not flags & (_LZ4 | _ZSTD):
            toolkit = _toolkit_of_cubin(view.head(min(size, 1 << 16), position + header_size))
        suffix = next((suffix for flag, suffix in _SUFFIX_FLAGS.items() if flags & flag), "")
        is_small = kind == "sass" and size <= _LARGEST_EMPTY and not flags & _LZ4
        is_empty = is_small and _has_no_function(view.head(size, position + header_size), flags)
        images.append(
            Image(kind, _arch("", number, suffix), size, toolkit, bool(flags & _ZSTD), is_empty)
        )
        position += header_size + size
    return tuple(images) if position == end else None


def _has_no_function(payload: bytes, flags: int) -> bool:
    if flags & _ZSTD:
        import zstandard

        try:
            payload = zstandard.ZstdDecompressor().stream_reader(payload).read(_LARGEST_EMPTY + 1)
        except zstandard.ZstdError:
            return False
    return (
        payload.startswith(b"\x7fELF")
        and len(payload) <= _LARGEST_EMPTY
        and b".text." not in payload
    )


def _toolkit_of_cubin(start: bytes) -> Release | None:
    if len(start) < 64:
        return None
    if start[7] != _NEW_CUBIN_ABI:
        return Release(divmod(start[20], 10)) if start[20] >= 90 else None
    match = re.search(rb"release (\d\d\.\d\d?)", start)
    return Release.parse(match[1].decode()) if match else None


def loose_code(view: View) -> CodeContainer | None:
    """The code in a bare cubin or PTX file, which a project loads through the driver."""
    start = view.head(1 << 16)
    if start[:4] == b"\x7fELF":
        if len(start) < 64 or start[18:20] != struct.pack("<H", 190):
            return None
        number = (
            start[49] if start[7] == _NEW_CUBIN_ABI else start[48]
        )  # its place in e_flags moved
        return CodeContainer(
            (Image("sass", Arch(number=number), view.size, _toolkit_of_cubin(start)),)
        )
    if match := re.search(
        rb"(?m)^\.version (\d\d?)\.(\d)\b.*\n\.target (sm_[1-9]\d\d?[af]?)\b", start[:4096]
    ):
        toolkit = toolkit_of_ptx(int(match[1]), int(match[2]))
        return CodeContainer((Image("ptx", Arch.parse(match[3].decode()), view.size, toolkit),))
    return None
