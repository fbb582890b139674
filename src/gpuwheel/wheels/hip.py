"""Finds AMD code in a file, from the tables of its offload bundles."""

import io
import struct
import zlib
from collections.abc import Iterator

from gpuwheel.core.arch import Arch
from gpuwheel.wheels.gpu_code import CodeContainer, Image
from gpuwheel.wheels.view import Damaged, View

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_COUNT = struct.Struct("<24xQ")  # This reads the number of a plain bundle's entries.
_ENTRY = struct.Struct("<QQQ")  # This reads an entry's offset, its size and the length of its id.
_VERSION = struct.Struct("<4xHH")  # This reads a compressed bundle's version and method.
# These read its sizes, by its version: the total size (from version 2 on), and the unpacked size.
_SIZES = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
_STARTS = (_PLAIN, *(_COMPRESSED + struct.pack("<H", version) for version in _SIZES))
_ZLIB = 0  # The other method is zstd.
_ALIGNMENT = 4096
_MAX_TARGETS = 256
_MAX_ID = 200
_TABLE = 32 + _MAX_TARGETS * (_ENTRY.size + _MAX_ID)
_FIRST_BLOCK = 1 << 18  # zstd gives nothing until it has a whole block.


def starts_a_bundle(start: bytes) -> bool:
    return start.startswith(_STARTS)


def is_kept_elsewhere(view: View, wrappers: range) -> bool:
    """Whether the code is in .kpack files. Newer ROCm can move it there, and marks its wrappers."""
    return bool(wrappers) and view.head(4, wrappers.start) == b"HIPK"


def find_bundles(view: View, section: range) -> Iterator[CodeContainer]:
    """Yield the bundles in a section. Each source file has one, and zeros lie between them."""
    position = view.skip_zeros(section.start)
    while position < section.stop:
        start = view.head(len(_PLAIN), position)
        room = section.stop - position
        if start == _PLAIN:
            images, length = _plain(view, position, room)
        elif starts_a_bundle(start):
            images, length = _compressed(view, position, room)
        else:
            raise Damaged(f"its HIP code at offset {position:,} is in no known form")
        if images:
            yield CodeContainer(images)
        position = view.skip_zeros(position + length)


def _plain(view: View, start: int, room: int) -> tuple[tuple[Image, ...], int]:
    """Return the images of a bundle that is not compressed, and its length."""
    (count,) = view.unpack(_COUNT, start)
    table_end = _COUNT.size
    code_end = 0
    images = []
    for _ in range(min(count, _MAX_TARGETS)):
        offset, size, id_length = view.unpack(_ENTRY, start + table_end)
        entry_id = view.exactly(min(id_length, _MAX_ID), start + table_end + _ENTRY.size)
        name = entry_id.decode(errors="replace")
        table_end += _ENTRY.size + id_length
        code_end = max(code_end, offset + size)
        if size and not name.startswith("host-"):
            images.append(_image(name.partition("--")[2] or name, size))
    length = max(table_end, code_end)
    if count > _MAX_TARGETS or length > room:
        raise Damaged("the sizes in its HIP code do not add up")
    return tuple(images), length


def _image(target: str, size: int) -> Image:
    try:
        return Image("gfx", Arch(Arch.parse(target).gfx or target), size)
    except ValueError:  # The target is amdgcnspirv, or newer than this code.
        return Image("unknown", Arch(target), size)


def _compressed(view: View, start: int, room: int) -> tuple[tuple[Image, ...], int]:
    """Return the images of a compressed bundle, and its length.

    Only the table at its start is unpacked. An image's size is its share of the stored bytes.
    """
    version, method = view.unpack(_VERSION, start)
    header = _SIZES[version]
    if version == 1:
        (unpacked,) = view.unpack(header, start)
        total = _distance_to_next(view, start, room)
    else:
        total, unpacked = view.unpack(header, start)
    if not header.size < total <= room:
        raise Damaged("the sizes in its HIP code do not add up")
    first_block = view.head(min(total - header.size, _FIRST_BLOCK), start + header.size)
    table = _unpack_start(first_block, method)
    if not table.startswith(_PLAIN):
        raise Damaged("its compressed HIP code holds no bundle")
    images, _ = _plain(View(io.BytesIO(table)), 0, unpacked)
    stored = [Image(image.kind, image.arch, image.size * total // unpacked) for image in images]
    return tuple(stored), total


def _distance_to_next(view: View, start: int, room: int) -> int:
    """Return the distance to the next bundle, or to the end. Version 1 does not record its size."""
    for distance in range(_ALIGNMENT, room, _ALIGNMENT):
        if starts_a_bundle(view.head(len(_PLAIN), start + distance)):
            return distance
    return room


def _unpack_start(data: bytes, method: int) -> bytes:
    """Unpack as much of a bundle as its table can take up."""
    import zstandard

    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(data, _TABLE)
        # clang asks for a window as large as the bundle. Only the part that is filled takes memory.
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(data).read(_TABLE)
    except (zlib.error, zstandard.ZstdError) as error:
        raise Damaged(f"its HIP code cannot be unpacked: {error}") from None
