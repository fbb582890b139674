"""Compares what an sdist says of itself with the name and version that it should have."""

import gzip
import tarfile
import zlib
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.wheels.wheel import MAX_HEADERS


class NotAnSdist(ValueError):
    """The file is not a compressed tar file with a PKG-INFO in its top folder."""


def find_mismatch(sdist: Path, project: str, version: Version) -> str | None:
    """Return how the sdist's PKG-INFO differs from this project and version, if it does."""
    headers = BytesHeaderParser().parsebytes(_read_pkg_info(sdist))
    own_name = str(headers.get("Name", "")).strip()
    own_version = str(headers.get("Version", "")).strip()
    is_same_project = canonicalize_name(own_name) == canonicalize_name(project)
    with suppress(InvalidVersion):
        if is_same_project and Version(own_version) == version:
            return None
    return (
        f"its PKG-INFO says {own_name} {own_version}, "
        f"but its name and the wheels say {project} {version}"
    )


def _read_pkg_info(sdist: Path) -> bytes:
    try:
        with tarfile.open(sdist, "r:gz") as archive:
            for member in archive:
                if member.isfile() and PurePosixPath(member.name).parts[1:] == ("PKG-INFO",):
                    file = archive.extractfile(member)
                    assert file is not None
                    return file.read(MAX_HEADERS)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise NotAnSdist(str(error)) from None
    raise NotAnSdist("it has no PKG-INFO")
