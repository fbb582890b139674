"""Finds AMD code in a file, from the tables of its offload bundles."""

import io
import struct
import zlib
from collections.abc import Iterator

from gpuwheel.core.arch import Arch
from gpuwheel.wheels.gpu_code import CodeContainer, Image
from gpuwheel.wheels.view import Damaged, View

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_COUNT, _ENTRY = struct.Struct("<24xQ"), struct.Struct("<QQQ")  # offset, size, length of the id
_VERSION = struct.Struct("<4xHH")  # and method
_SIZES = {
    1: struct.Struct("<8xI8x"),
    2: struct.Struct("<8xII8x"),
    3: struct.Struct("<8xQQ8x"),
}  # [total,] unpacked
_ALIGNMENT = 4096
_MAX_TARGETS, _MAX_ID = 256, 200
_TABLE = 32 + _MAX_TARGETS * (_ENTRY.size + _MAX_ID)
_FIRST_BLOCK = 1 << 18  # zstd gives nothing until it has a whole one


def starts_a_bundle(start: bytes) -> bool:
    return start.startswith(
        (_PLAIN, *(_COMPRESSED + struct.pack("<H", version) for version in _SIZES))
    )


def is_kept_elsewhere(view: View, wrappers: range) -> bool:
    """Newer ROCm can move the code into .kpack files, and then marks its wrappers."""
    return bool(wrappers) and view.head(4, wrappers.start) == b"HIPK"


def find_bundles(view: View, section: range) -> Iterator[CodeContainer]:
    """One bundle for each source file, with zeros between them."""
    position = section.start
    while (position := view.skip_zeros(position)) < section.stop:
        if not starts_a_bundle(start := view.head(len(_PLAIN), position)):
            raise Damaged(f"its HIP code at offset {position:,} is in no known form")
        read = _plain if start == _PLAIN else _compressed
        images, length = read(view, position, section.stop - position)
        if images:
            yield CodeContainer(images)
        position += length


def _plain(view: View, start: int, room: int) -> tuple[tuple[Image, ...], int]:
    (count,), length, end = view.unpack(_COUNT, start), _COUNT.size, 0
    images = []
    for _ in range(min(count, _MAX_TARGETS)):
        offset, size, id_length = view.unpack(_ENTRY, start + length)
        name = view.exactly(min(id_length, _MAX_ID), start + length + _ENTRY.size).decode(
            errors="replace"
        )
        length, end = length + _ENTRY.size + id_length, max(end, offset + size)
        if size and not name.startswith("host-"):
            images.append(_image(name.partition("--")[2] or name, size))
    if count > _MAX_TARGETS or max(end, length) > room:
        raise Damaged("the sizes in its HIP code do not add up")
    return tuple(images), max(end, length)


def _image(target: str, size: int) -> Image:
    try:
        return Image("gfx", Arch(Arch.parse(target).gfx or target), size)
    except ValueError:  # amdgcnspirv, or something newer than this
        return Image("unknown", Arch(target), size)


def _compressed(view: View, start: int, room: int) -> tuple[tuple[Image, ...], int]:
    """Only the table at its start is unpacked. Each target is counted with its share of the stored bytes."""
    version, method = view.unpack(_VERSION, start)
    *given, unpacked = view.unpack(layout := _SIZES[version], start)
    total = given[0] if given else _distance_to_next(view, start, room)
    if not layout.size < total <= room:
        raise Damaged("the sizes in its HIP code do not add up")
    table = _unpack_start(
        view.head(min(total - layout.size, _FIRST_BLOCK), start + layout.size), method
    )
    if not table.startswith(_PLAIN):
        raise Damaged("its compressed HIP code holds no bundle")
    images, _ = _plain(View(io.BytesIO(table)), 0, unpacked)
    return tuple(Image(i.kind, i.arch, i.size * total // unpacked) for i in images), total


def _distance_to_next(view: View, start: int, room: int) -> int:
    """The first version does not record its size."""
    steps = range(_ALIGNMENT, room, _ALIGNMENT)
    return next(
        (step for step in steps if starts_a_bundle(view.head(len(_PLAIN), start + step))), room
    )


def _unpack_start(data: bytes, method: int) -> bytes:
    import zstandard

    try:
        if method == 0:
            return zlib.decompressobj().decompress(data, _TABLE)
        # clang asks for a window as large as the bundle. Only the part that is filled takes memory.
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(data).read(_TABLE)
    except (zlib.error, zstandard.ZstdError) as error:
        raise Damaged(f"its HIP code cannot be unpacked: {error}") from None
