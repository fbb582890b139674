"""Opens a zip file of unknown origin. docs/guides/checking.md states the limits."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from gpuwheel.wheels.view import Damaged

MAX_UNPACKED = 64 << 30
MAX_DIRECTORY = 16 << 20  # some 100,000 members
MAX_RATIO, SMALL_ENOUGH = 100, 256 << 20
_LOCAL_HEADER = 30
_ENCRYPTED = 1


class _Bounded(io.BufferedReader):
    """zipfile reads the directory in one piece, however large it claims to be."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_DIRECTORY:
            raise Damaged("its list of members is larger than the limit of 16 MiB")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Raises Damaged, also for what goes wrong while members are read."""
    with _Bounded(io.FileIO(path)) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check(archive.infolist(), path.stat().st_size)
                yield archive
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            NotImplementedError,
            UnicodeDecodeError,
        ) as error:
            is_cut = "not a zip file" in str(error) and file.seek(0) == 0 and file.read(2) == b"PK"
            raise Damaged(
                "it is cut short" if is_cut else str(error) or "a member is cut short"
            ) from None


def _check(members: list[zipfile.ZipInfo], size: int) -> None:
    for member in members:
        path = PureWindowsPath(member.orig_filename)  # which takes both kinds of slash
        if path.anchor or ".." in path.parts or not path.parts or "\0" in member.orig_filename:
            raise Damaged(f"the member {member.orig_filename!r} would land outside the folder")
        # zipfile unpacks the other methods without a bound.
        if (
            member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or member.flag_bits & _ENCRYPTED
        ):
            raise Damaged(
                f"{member.filename!r} is encrypted, or compressed with something other than deflate"
            )
    extents = sorted(
        (m.header_offset, m.header_offset + _LOCAL_HEADER + m.compress_size) for m in members
    )
    if any(end > start for (_, end), (start, _) in pairwise([(0, 0), *extents, (size, size)])):
        raise Damaged("its members overlap, or point outside the file")
    unpacked = sum(member.file_size for member in members)
    if unpacked > min(MAX_UNPACKED, max(MAX_RATIO * size, SMALL_ENOUGH)):
        limit = "64 GiB" if unpacked > MAX_UNPACKED else f"{MAX_RATIO} times its size"
        raise Damaged(f"it would unpack to {unpacked:,} bytes, more than the limit of {limit}")
