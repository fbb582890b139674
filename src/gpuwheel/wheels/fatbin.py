"""Finds CUDA code in a file, from the headers of its fat binary containers.

cuobjdump cannot do this job: it drops the `f` suffix, misses containers outside the usual sections,
and stops at valid files from other toolkits. Headers are never compressed, so only the smallest
payloads need to be unpacked.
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

# A container starts with a magic number, its version and the size of its header.
_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_CONTAINER = struct.Struct("<8xQ")  # This reads the size of all its entries.
# This reads an entry's kind, header size, payload size, minor, major, architecture and flags.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ16x")
_KINDS: dict[int, Kind] = {1: "ptx", 2: "sass", 8: "lto"}
# Only these flags record an architecture's suffix. The cubin itself does not.
_SUFFIX_A = 0x100000
_SUFFIX_F = 0x200000
_LZ4 = 0x2000
_ZSTD = 0x8000
_EM_CUDA = struct.pack("<H", 190)
_PTX_HEADER = re.compile(rb"(?m)^\.version (\d\d?)\.(\d)\b.*\n\.target (sm_[1-9]\d\d?[af]?)\b")
_NEW_CUBIN_ABI = 0x41
_LARGEST_EMPTY = 8192  # A larger cubin is taken to have functions.

# A large library has many thousands of images, which share a few architectures.
_arch = lru_cache(1000)(Arch)


def find_containers(view: View, sections: Mapping[str, range]) -> Iterator[CodeContainer]:
    """Yield the fat binaries in a file.

    This scans the whole file, since they also occur in .data and in archives. Where the magic
    number occurs there by chance, the sizes after it do not add up.
    """
    linked = sections.get(".nv_fatbin", range(0))
    relocatable = sections.get("__nv_relfatbin", range(0))
    position = view.find(_MAGIC, 0)
    while 0 <= position <= view.size - _CONTAINER.size:
        (size,) = view.unpack(_CONTAINER, position)
        start = position + _CONTAINER.size
        images = _images(view, start, start + size)
        if images is None and (position in linked or position in relocatable):
            raise Damaged(f"the sizes in its CUDA code at offset {position:,} do not add up")
        if images:
            yield CodeContainer(images, position in relocatable)
            position = view.find(_MAGIC, start + size)
        else:
            position = view.find(_MAGIC, position + 1)


def _images(view: View, position: int, end: int) -> tuple[Image, ...] | None:
    """Return the images of one container, or None if their sizes do not add up to `end`."""
    if end > view.size:
        return None
    images: list[Image] = []
    while position + _ENTRY.size <= end:
        code, header_size, size, minor, major, number, flags = view.unpack(_ENTRY, position)
        payload = position + header_size
        if header_size < _ENTRY.size or payload + size > end:
            return None
        kind = _KINDS.get(code, "unknown")
        toolkit = None
        is_empty = False
        if kind == "ptx":
            toolkit = toolkit_of_ptx(major, minor)
        elif kind == "sass" and not flags & _LZ4:
            if not images and not flags & _ZSTD:  # The first cubin is enough to tell the toolkit.
                toolkit = _toolkit_of_cubin(view.head(min(size, 1 << 16), payload))
            if size <= _LARGEST_EMPTY:
                is_empty = _has_no_function(view.head(size, payload), flags)
        arch = _arch("", number, _suffix(flags))
        images.append(Image(kind, arch, size, toolkit, bool(flags & _ZSTD), is_empty))
        position = payload + size
    if position != end:
        return None
    return tuple(images)


def _suffix(flags: int) -> str:
    if flags & _SUFFIX_A:
        return "a"
    if flags & _SUFFIX_F:
        return "f"
    return ""


def _has_no_function(payload: bytes, flags: int) -> bool:
    """Whether a cubin has no code. Each function would have a section named .text.NAME."""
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
    """Return the CUDA version that made a cubin, if its first bytes show it."""
    if len(start) < 64:
        return None
    if start[7] == _NEW_CUBIN_ABI:
        match = re.search(rb"release (\d\d\.\d\d?)", start)
        return Release.parse(match[1].decode()) if match else None
    e_version = start[20]  # In the old ABI this is the toolkit, such as 126 for CUDA 12.6.
    if e_version < 90:
        return None
    return Release(divmod(e_version, 10))


def loose_code(view: View) -> CodeContainer | None:
    """Return the code in a bare cubin or PTX file, which a project loads through the driver."""
    start = view.head(1 << 16)
    if start[:4] == b"\x7fELF":
        if len(start) < 64 or start[18:20] != _EM_CUDA:
            return None
        # The new ABI moved the architecture within e_flags.
        number = start[49] if start[7] == _NEW_CUBIN_ABI else start[48]
        image = Image("sass", Arch(number=number), view.size, _toolkit_of_cubin(start))
        return CodeContainer((image,))
    match = _PTX_HEADER.search(start[:4096])
    if not match:
        return None
    major, minor, target = match.groups()
    toolkit = toolkit_of_ptx(int(major), int(minor))
    image = Image("ptx", Arch.parse(target.decode()), view.size, toolkit)
    return CodeContainer((image,))
