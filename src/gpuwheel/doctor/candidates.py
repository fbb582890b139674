"""Lists the wheels of one project in a folder, a package index or GitHub's releases."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.ledger import catalogue
from gpuwheel.net.github import github_api
from gpuwheel.net.http import NotFound, read_page
from gpuwheel.net.links import links_on
from gpuwheel.wheels.archive import WheelName, own_name
from gpuwheel.wheels.combined import Build
from gpuwheel.wheels.label import Label

_RELEASES = re.compile(
    r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/releases(?:/tag/([^/]+))?)?/?"
)
_ADDRESS = re.compile(r"(?i)https?://")
_BUILD_FOLDER = re.compile(r"cu1\d\d|rocm\d\.\d(\.\d)?|cpu")
_MOST_RELEASES = 30  # Each release may have hundreds of assets.


@dataclass(frozen=True)
class Candidate:
    """A wheel in an index, with what is known about it so far."""

    name: WheelName
    location: str  # This is a URL or a path.
    label: Label
    has_sidecar: bool = False  # If so, its METADATA is at the same URL with .metadata added.
    requires_python: str | None = None
    targets: Targets | None = None
    driver: int | None = None  # This is the oldest driver that loads it.
    is_combined: bool = False  # Only gpuwheel's catalogue tells this before the wheel is opened.
    build: Build | None = None  # A combined wheel takes this one, which the other fields describe.

    @property
    def is_file(self) -> bool:
        return not _ADDRESS.match(self.location)

    @property
    def is_renamed(self) -> bool:
        """Whether it is a local file whose name was changed, as a browser does when saving."""
        path = Path(self.location)
        return self.is_file and own_name(path) != path.name

    @property
    def shown(self) -> str:
        """Its location without any password, since a report gets pasted into public threads."""
        return re.sub(r"(?i)^(https?://)[^/]*@", r"\1", self.location)


def candidates_in(index: str, project: str, environment: Environment) -> list[Candidate]:
    """Return the project's wheels in `index`, which is what the user gave with `--index`."""
    if not _ADDRESS.match(index):
        return _of(project, _on_disk(index))
    releases = _RELEASES.fullmatch(index)
    if releases:
        repository, tag = releases.groups()
        return _of(project, _in_releases(repository, tag))
    return _on_the_web(index, project, environment)


def _of(project: str, candidates: Iterator[Candidate]) -> list[Candidate]:
    """Keep only the wheels of one project."""
    kept = []
    for candidate in candidates:
        if canonicalize_name(candidate.name.distribution) == project:
            kept.append(candidate)
    return kept


def _candidate(
    location: str, file: str, *, has_sidecar: bool = False, requires_python: str | None = None
) -> Iterator[Candidate]:
    """Yield the candidate for one file, or nothing if it is not a wheel that pip can install."""
    with suppress(UsageError):
        name = WheelName.of_file(Path(file))
        if name.variant:
            return
        label = Label.of(name.version)
        if not label.accelerator and _ADDRESS.match(location):
            label = replace(label, accelerator=_accelerator_of_folder(location))
        yield Candidate(name, location, label, has_sidecar, requires_python)


def _accelerator_of_folder(url: str) -> Accelerator | None:
    """Return the build that the innermost folder such as cu128 names.

    PyTorch's index has wheels without a label, such as those of xformers.
    """
    for folder in reversed(url.split("/")[:-1]):
        if _BUILD_FOLDER.fullmatch(folder):
            return Accelerator.parse(folder)
    return None


def _on_disk(index: str) -> Iterator[Candidate]:
    """Return the wheels at a path or a file: URL, which may name a folder or a single wheel."""
    path = Path(index)
    if index.startswith("file:"):
        path = Path(url2pathname(re.sub(r"^file:(//[^/]*)?", "", index)))
    path = path.absolute()
    if path.name == "index.html":
        path = path.parent
    # Unlike pathlib, os.path never raises.
    if path.suffix == ".whl" and os.path.isfile(path):  # noqa: PTH113
        return _candidate(str(path), path.name)
    if not (index and os.path.isdir(path)):  # noqa: PTH112
        raise UsageError(f"{index!r} is neither a folder nor an http(s) address (--index)")
    return _in_folder(path)


def _in_folder(folder: Path) -> Iterator[Candidate]:
    catalogue_file = folder / catalogue.NAME
    if catalogue_file.is_file():
        yield from _in_catalogue(catalogue_file.read_bytes(), str(folder), is_local=True)
        return
    for top in folder.parents:
        if os.path.isfile(top / catalogue.NAME):  # noqa: PTH113
            # A variant also lists wheels that lie in the folder of another.
            listed = catalogue.Catalogue.parse((top / catalogue.NAME).read_bytes(), str(top))
            entries = listed.wheels_of(folder.relative_to(top).as_posix())
            if entries:
                yield from _of_entries(entries, str(top), is_local=True)
                return
    for path in sorted(folder.rglob("*.whl")):
        yield from _candidate(str(path), path.name)


def _in_catalogue(data: bytes, base: str, *, is_local: bool) -> Iterator[Candidate]:
    """Return the wheels of an index that gpuwheel wrote."""
    return _of_entries(catalogue.Catalogue.parse(data, base).wheels, base, is_local=is_local)


def _of_entries(
    entries: Sequence[catalogue.IndexEntry], base: str, *, is_local: bool
) -> Iterator[Candidate]:
    """Yield the wheels that are not yanked, with the facts in the catalogue."""
    for entry in entries:
        if entry.yanked is not None:
            continue
        if entry.url:
            location = f"{entry.url.replace('+', '%2B')}#sha256={entry.sha256}"
        elif is_local:
            location = f"{base}/{entry.path}"
        else:
            location = f"{base}/{quote(entry.path)}#sha256={entry.sha256}"
        for candidate in _candidate(location, entry.file):
            # The setting `local-version` may have left these facts out of the label.
            label = candidate.label
            with suppress(ValueError):
                label = replace(label, accelerator=Accelerator.parse(entry.accelerator))
            if entry.cxx11_abi is not None:
                label = replace(label, cxx11_abi=entry.cxx11_abi)
            yield replace(
                candidate,
                label=label,
                is_combined=entry.accelerator == catalogue.COMBINED,
                has_sidecar=not entry.url,
                requires_python=entry.requires_python,
                targets=Targets.of(map(Arch.parse, entry.archs), map(Arch.parse, entry.ptx)),
            )


def _in_releases(repository: str, tag: str | None) -> Iterator[Candidate]:
    """Yield the wheels in one GitHub release, or in the latest releases if no tag is given."""
    headers = {}
    token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN", "")).strip()
    if token:
        headers["Authorization"] = f"Bearer {token}"
    path = f"releases/tags/{tag}" if tag else f"releases?per_page={_MOST_RELEASES}"
    _, data = read_page(f"{github_api(repository)}/{path}", headers)
    assets = []
    try:
        answer = json.loads(data)
        releases = [answer] if tag else answer
        for release in releases:
            if not release["draft"]:
                for asset in release["assets"]:
                    assets.append((asset["browser_download_url"], asset["name"]))
    except (ValueError, KeyError, TypeError):
        message = f"GitHub's answer is not a list of the releases of {repository}"
        raise GpuwheelError(message) from None
    for url, name in assets:
        yield from _candidate(url, name)


def _on_the_web(index: str, project: str, environment: Environment) -> list[Candidate]:
    """Return the wheels in the index's catalogue, or else on the first page that has any."""
    base = index.removesuffix("/index.html").rstrip("/")
    pages = []
    if not base.endswith(".html"):
        with suppress(NotFound):
            _, data = read_page(f"{base}/{catalogue.NAME}")
            if data.startswith(b"{"):  # Some servers answer any path with an HTML page.
                return _of(project, _in_catalogue(data, base, is_local=False))
        torch = environment.torch
        if torch:
            # PyTorch has an index for each build, and PyG a page for each build of each torch.
            pages.append(f"{base}/{torch.build}/{project}/")
            pages.append(f"{base}/torch-{torch.release}%2B{torch.build}.html")
        pages.append(f"{base}/{project}/")
    pages.append(index)

    not_found = []
    for page in pages:
        try:
            url, data = read_page(page)
        except NotFound as error:
            not_found.append(error)
            continue
        candidates = _of(project, _on_page(url, data))
        if candidates:
            return candidates
    if len(not_found) == len(pages):
        message = f"there is no index with {project} at that address (--index)"
        raise UsageError(message, not_found[-1].message)
    return []


def _on_page(url: str, data: bytes) -> Iterator[Candidate]:
    for link in links_on(data.decode(errors="replace"), url):
        attributes = link.attributes
        if "data-yanked" in attributes:
            continue
        under_old_name = attributes.get("data-dist-info-metadata", "false")
        sidecar = attributes.get("data-core-metadata", under_old_name)
        yield from _candidate(
            link.url,
            link.file,
            has_sidecar=sidecar != "false",
            requires_python=attributes.get("data-requires-python"),
        )
