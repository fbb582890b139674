"""Tells a source's name and version from its address, without fetching it."""

import re
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from gpuwheel.sources.location import Folder, Git, Location, Sdist, SdistUrl
from gpuwheel.sources.project import read_project, requirement_name

_SDIST = re.compile(r"(?P<name>.+?)(?:-(?P<version>[0-9][^-]*?))?(?:\.tar\.\w+|\.tgz|\.zip)?")


def name_of(location: Location) -> str:
    """Return the normalised name. That of a repository is only a guess."""
    match location:
        case Folder(path):
            name = read_project(path).name or path.name
        case Git(url, _, subdirectory):
            name = PurePosixPath(subdirectory or urlsplit(url).path).name.removesuffix(".git")
        case Sdist() | SdistUrl():
            name = _file_parts(location)["name"]
        case _:
            name = location.name
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "unnamed"


def stated_name(source: str) -> str:
    """Return the name in `NAME @ URL` or `URL#egg=NAME`, or an empty text."""
    if re.match(r"\s*[\w.-]+\s*(\[.*\])?\s*@\s*[\w+]+://", source):
        return requirement_name(source)
    egg = parse_qs(source.partition("#")[2]).get("egg", [""])[0]
    return requirement_name(egg)


def version_of(location: Location) -> str | None:
    """Return the version that the address fixes, if it fixes one."""
    if isinstance(location, Folder | Git):
        return None
    if isinstance(location, Sdist | SdistUrl):
        return _file_parts(location)["version"]
    for specifier in location.specifier:
        if specifier.operator == "==" and not specifier.version.endswith("*"):
            return specifier.version
    return None


def _file_parts(location: Sdist | SdistUrl) -> re.Match[str]:
    if isinstance(location, Sdist):
        file = location.path.name
    else:
        file = PurePosixPath(unquote(urlsplit(location.url).path)).name
    parts = _SDIST.fullmatch(file or "unnamed")
    assert parts  # The name may be any text.
    return parts
