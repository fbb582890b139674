"""The process that downloads and unpacks NVIDIA's archives for redist.py.

It reads a JSON request from stdin, and writes any problem to stdout.
"""

import json
import lzma
import sys
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.net.http import download

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:
    from backports import tarfile

_UNPACKING_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
)


def _without_top_folder(name: str) -> str:
    """Remove the one folder, named after the archive, that holds all of an archive's files."""
    return name.removeprefix("./").partition("/")[2]


def _filter_member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Rename a member, and only then check it, since a link is safe or not by where it ends up."""
    name = _without_top_folder(member.name)
    if not name:
        return None
    link = _without_top_folder(member.linkname) if member.islnk() else member.linkname
    return tarfile.data_filter(member.replace(name=name, linkname=link, deep=False), folder)


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            name = _without_top_folder(member.filename)
            if name:
                member.filename = name
                zipped.extract(member, folder)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        if archive.suffix == ".zip":
            _unpack_zip(archive, folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter=_filter_member)
    except _UNPACKING_ERRORS as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise GpuwheelError(f"cannot unpack {archive.name}: {reason}") from None


def main() -> None:
    request = json.load(sys.stdin)
    folder = Path(request["folder"])
    try:
        for url, sha256 in request["archives"].items():
            archive = folder / url.rpartition("/")[2]
            download(url, archive, sha256)
            _unpack(archive, folder)
            archive.unlink()
    except GpuwheelError as error:
        sys.stdout.write(error.message)


if __name__ == "__main__":
    main()
