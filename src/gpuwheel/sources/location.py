"""Parses the SOURCE argument: a folder, an sdist, a git address or a requirement."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard, Union
from urllib.parse import parse_qs, unquote, urlsplit

from gpuwheel.core.errors import UsageError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_FORMS = "SOURCE is a folder, an sdist, git+URL@REV, or a requirement such as torchsort==0.1.10."
_FILE_ENDINGS = (".gz", ".zip", ".tgz", ".toml", ".whl")


@dataclass(frozen=True)
class Folder:
    path: Path


@dataclass(frozen=True)
class Sdist:
    path: Path


@dataclass(frozen=True)
class SdistUrl:
    url: str


@dataclass(frozen=True)
class Git:
    url: str
    revision: str = ""
    subdirectory: str = ""


Location = Union[Folder, Sdist, SdistUrl, Git, "Requirement"]


def is_requirement(location: Location) -> TypeGuard["Requirement"]:
    """Whether the source is on the package index. Asking so spares the import of packaging."""
    return not isinstance(location, Folder | Sdist | SdistUrl | Git)


def parse_location(text: str, base: Path) -> Location:
    """Read a SOURCE whose paths are relative to `base`."""
    if text.startswith("git+"):
        return _git(text.removeprefix("git+"))
    if text.startswith(("https://", "http://")):
        if re.search(r"\.whl($|[?#])", text):
            raise UsageError(f"{text} is a wheel, which has no source to build", _FORMS)
        if not re.search(r"\.(tar\.\w+|tgz|zip)($|[?#])", text):
            raise UsageError(
                f"{text} is not the address of an sdist", f"For a repository, write git+{text}"
            )
        try:
            urlsplit(text).port  # noqa: B018 (reading it is what checks it)
        except ValueError as error:
            raise UsageError(f"{text} is not a valid address: {error}") from None
        return SdistUrl(text)
    file_url = re.match(r"file://(?:localhost)?(?:/(?=[A-Za-z]:/)|(?=/))([^#]*)", text)
    if file_url:
        text = unquote(file_url[1])
    # Unlike pathlib, os.path does not raise for an unknown ~user or a name that is too long.
    path = base / os.path.expanduser(text)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        return Folder(path.resolve())
    if os.path.isfile(path):  # noqa: PTH113
        if path.suffix == ".toml":
            fix = "Give its folder. Where a command has --config, that names other settings."
            raise UsageError(f"{text} is not a project", fix)
        if path.suffix == ".whl":
            raise UsageError(f"{text} is not a project", _FORMS)
        return Sdist(path.resolve())
    return _requirement(text, base)


def index_requirement(text: str) -> "Requirement | None":
    """Return the requirement that `text` is, unless it is a path or has a URL."""
    requirement = _parse_requirement(text)
    if requirement is None or requirement.url or text.endswith(_FILE_ENDINGS):
        return None
    return requirement


def _requirement(text: str, base: Path) -> Location:
    requirement = _parse_requirement(text)
    if requirement and requirement.url:
        return parse_location(requirement.url, base)
    if requirement is None or text.endswith(_FILE_ENDINGS):
        raise UsageError(f"{text} does not exist", _FORMS)
    return requirement


def _parse_requirement(text: str) -> "Requirement | None":
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _git(text: str) -> Git:
    address, _, fragment = text.partition("#")
    # The first "@" after the host starts the revision, which may itself hold slashes.
    match = re.fullmatch(r"(\w+://[^/]*/[^@]+)(?:@([^-].*))?", address)
    if not match:
        raise UsageError(
            f"git+{text} is not a git address", "Write git+https://HOST/PATH@REVISION."
        )
    return Git(match[1], match[2] or "", parse_qs(fragment).get("subdirectory", [""])[0])
