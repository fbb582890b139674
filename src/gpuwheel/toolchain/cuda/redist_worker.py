"""Downloads and unpacks NVIDIA's archives. A request comes on stdin, and any problem goes to stdout."""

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


def _inside(name: str) -> str:
    """Each archive has everything in one folder, which is named after it."""
    return name.removeprefix("./").partition("/")[2]


def _member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Links are judged from where they end up, so the name changes first."""
    if not (name := _inside(member.name)):
        return None
    link = _inside(member.linkname) if member.islnk() else member.linkname
    return tarfile.data_filter(member.replace(name=name, linkname=link, deep=False), folder)


def _unpack(archive: Path, folder: Path) -> None:
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    if name := _inside(member.filename):
                        member.filename = name
                        zipped.extract(member, folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter=_member)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
    ) as error:
        raise GpuwheelError(
            f"cannot unpack {archive.name}: {str(error).splitlines()[0].rstrip(':')}"
        ) from None


def main() -> None:
    request = json.load(sys.stdin)
    folder = Path(request["folder"])
    try:
        for url, sha256 in request["archives"].items():
            download(url, archive := folder / url.rpartition("/")[2], sha256)
            _unpack(archive, folder)
            archive.unlink()
    except GpuwheelError as error:
        sys.stdout.write(error.message)


if __name__ == "__main__":
    main()
