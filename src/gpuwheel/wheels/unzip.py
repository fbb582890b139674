"""Opens a zip file of unknown origin, and refuses one that would be unsafe to unpack."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from gpuwheel.wheels.view import Damaged

MAX_UNPACKED = 64 << 30
MAX_DIRECTORY = 16 << 20  # This is enough for some 100,000 members.
MAX_RATIO = 100
SMALL_ENOUGH = 256 << 20  # Up to this unpacked size, any ratio is allowed.
_LOCAL_HEADER = 30
_ENCRYPTED = 1
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


class _Bounded(io.BufferedReader):
    """A file that refuses large reads.

    zipfile reads the list of members in one piece, however large that claims to be.
    """

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_DIRECTORY:
            raise Damaged("its list of members is larger than the limit of 16 MiB")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip file. A fault in it raises Damaged, even one that shows while a member is read."""
    with _Bounded(io.FileIO(path)) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check(archive.infolist(), path.stat().st_size)
                yield archive
        except _ZIP_ERRORS as error:
            if "not a zip file" in str(error):
                file.seek(0)
                if file.read(2) == b"PK":  # It starts like a zip file, but lacks the end of one.
                    raise Damaged("it is cut short") from None
            raise Damaged(str(error) or "a member is cut short") from None


def _check(members: list[zipfile.ZipInfo], size: int) -> None:
    """Raise Damaged if a member is unsafe, or if the members overlap or unpack to too much."""
    extents = []
    for member in members:
        _check_member(member)
        start = member.header_offset
        extents.append((start, start + _LOCAL_HEADER + member.compress_size))
    for (_, end), (next_start, _) in pairwise([(0, 0), *sorted(extents), (size, size)]):
        if end > next_start:
            raise Damaged("its members overlap, or point outside the file")

    unpacked = sum(member.file_size for member in members)
    if unpacked > min(MAX_UNPACKED, max(MAX_RATIO * size, SMALL_ENOUGH)):
        limit = "64 GiB" if unpacked > MAX_UNPACKED else f"{MAX_RATIO} times its size"
        raise Damaged(f"it would unpack to {unpacked:,} bytes, more than the limit of {limit}")


def _check_member(member: zipfile.ZipInfo) -> None:
    path = PureWindowsPath(member.orig_filename)  # This class splits at both kinds of slash.
    if path.anchor or ".." in path.parts or not path.parts or "\0" in member.orig_filename:
        raise Damaged(f"the member {member.orig_filename!r} would land outside the folder")
    # zipfile unpacks the other methods without a limit on memory.
    has_safe_method = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not has_safe_method or member.flag_bits & _ENCRYPTED:
        raise Damaged(
            f"{member.filename!r} is encrypted, or compressed with something other than deflate"
        )
