"""Reads a file of unknown origin, so that no size or offset in it can cost much time or memory."""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

MAX_TABLE = 64 << 20
_MAX_READS = 500_000
_LARGEST_CHUNK = 1 << 20


class Damaged(Exception):
    """The file is not what its own headers say."""


class View:
    """Checked reads from a file. It does not map the file, since mapped pages count as memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)
        self._reads = 0

    def head(self, size: int, offset: int = 0) -> bytes:
        """Return up to `size` bytes from `offset`."""
        self._reads += 1
        if self._reads > _MAX_READS:
            raise Damaged("it has more parts than any real file")
        if not 0 <= size <= MAX_TABLE:
            raise Damaged(f"a table claims {size:,} bytes")
        if not 0 <= offset <= self.size:
            raise Damaged("an offset points outside the file")
        self.file.seek(offset)
        return self.file.read(size)

    def exactly(self, size: int, offset: int) -> bytes:
        """Return `size` bytes from `offset`, or raise Damaged if the file ends before that."""
        data = self.head(size, offset)
        if len(data) != size:
            raise Damaged("a size points outside the file")
        return data

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self.exactly(layout.size, offset))

    def find(self, needle: bytes, start: int, stop: int | None = None) -> int:
        """Return the next offset of `needle`, or -1. The search ends at or soon after `stop`."""
        for position, chunk in self._chunks(start, overlap=len(needle) - 1):
            if stop is not None and position >= stop:
                break
            found = chunk.find(needle)
            if found >= 0:
                return position + found
        return -1

    def skip_zeros(self, start: int) -> int:
        """Return the offset of the next byte that is not zero, or else the file's size."""
        for position, chunk in self._chunks(start, overlap=0):
            rest = chunk.lstrip(b"\0")
            if rest:
                return position + len(chunk) - len(rest)
        return self.size

    def _chunks(self, position: int, overlap: int) -> Iterator[tuple[int, bytes]]:
        """Yield chunks with their offsets. They start small, since most searches end nearby."""
        size = 512
        while position < self.size:
            yield position, self.head(size + overlap, position)
            position += size
            size = min(size * 8, _LARGEST_CHUNK)
