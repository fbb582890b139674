"""Gives torch's headers times that depend on their contents alone.

For `#pragma once`, gcc takes two files to be one if they have the same contents and were changed in
the same second. torch has many such twins. With the times at which they were unpacked, the
preprocessed text would differ by chance between two installs, which then share no compile step.
"""

import os
import zlib
from pathlib import Path

_EARLIEST = 1_000_000_000  # This is in 2001.
_SECONDS = 1 << 28  # These are eight years.


def set_header_times(include: Path) -> None:
    """Replace each file below `include` with a copy whose time is derived from its contents."""
    for folder, _, names in os.walk(include):
        for name in names:
            path = Path(folder, name)
            data = path.read_bytes()
            path.unlink()  # It is a hard link into uv's cache.
            path.write_bytes(data)
            time = _EARLIEST + zlib.crc32(data) % _SECONDS
            os.utime(path, (time, time))
