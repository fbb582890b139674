"""Lists the wheels of one project in an index, whichever way that is laid out."""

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
from gpuwheel.net.github import github_api, github_token
from gpuwheel.net.http import NotFound, read_page
from gpuwheel.net.links import links_on
from gpuwheel.wheels.archive import WheelName, own_name
from gpuwheel.wheels.label import Label

_RELEASES = re.compile(
    r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/releases(?:/tag/([^/]+))?)?/?"
)
_ADDRESS = re.compile(r"(?i)https?://")
_BUILD_FOLDER = re.compile(r"cu1\d\d|rocm\d\.\d(\.\d)?|cpu")
_MOST_RELEASES = 30  # each may have hundreds of assets


@dataclass(frozen=True)
class Candidate:
    name: WheelName
    location: str  # an address, or a path
    label: Label
    has_sidecar: bool = False  # its METADATA is at the same address with .metadata
    requires_python: str | None = None
    targets: Targets | None = None
    driver: int | None = None  # the oldest that loads it

    @property
    def is_file(self) -> bool:
        return not _ADDRESS.match(self.location)

    @property
    def is_renamed(self) -> bool:
        """As by a browser."""
        return self.is_file and own_name(path := Path(self.location)) != path.name

    @property
    def shown(self) -> str:
        """Its location without any password, since a report gets pasted into public threads."""
        return re.sub(r"(?i)^(https?://)[^/]*@", r"\1", self.location)


def candidates_in(index: str, project: str, environment: Environment) -> list[Candidate]:
    if not _ADDRESS.match(index):
        path = Path(
            url2pathname(re.sub(r"^file:(//[^/]*)?", "", index))
            if index.startswith("file:")
            else index
        ).absolute()
        path = path.parent if path.name == "index.html" else path
        # Unlike pathlib, os.path never raises.
        if path.suffix == ".whl" and os.path.isfile(path):  # noqa: PTH113
            return _of(project, _candidate(str(path), path.name))
        if not (index and os.path.isdir(path)):  # noqa: PTH112
            raise UsageError(f"{index!r} is neither a folder nor an http(s) address (--index)")
        return _of(project, _in_folder(path))
    if releases := _RELEASES.fullmatch(index):
        return _of(project, _in_releases(*releases.groups()))
    return _on_the_web(index, project, environment)


def _of(project: str, candidates: Iterator[Candidate]) -> list[Candidate]:
    return [
        candidate
        for candidate in candidates
        if canonicalize_name(candidate.name.distribution) == project
    ]


def _candidate(
    location: str, file: str, *, has_sidecar: bool = False, requires_python: str | None = None
) -> Iterator[Candidate]:
    """None for a file that is no wheel. PyTorch's index gives xformers no label, and tells the build by the folder."""
    with suppress(UsageError):
        name = WheelName.of_file(Path(file))
        if name.variant:  # pip cannot install it
            return
        label = Label.of(name.version)
        folders = filter(_BUILD_FOLDER.fullmatch, reversed(location.split("/")[:-1]))
        if not label.accelerator and _ADDRESS.match(location) and (folder := next(folders, None)):
            label = replace(label, accelerator=Accelerator.parse(folder))
        yield Candidate(name, location, label, has_sidecar, requires_python)


def _in_folder(folder: Path) -> Iterator[Candidate]:
    if (folder / catalogue.NAME).is_file():
        yield from _in_catalogue((folder / catalogue.NAME).read_bytes(), str(folder), is_local=True)
    else:
        yield from (
            candidate
            for path in sorted(folder.rglob("*.whl"))
            for candidate in _candidate(str(path), path.name)
        )


def _in_catalogue(data: bytes, base: str, *, is_local: bool) -> Iterator[Candidate]:
    for entry in catalogue.Catalogue.parse(data, base).wheels:
        location = (
            entry.url.replace("+", "%2B")
            if entry.url
            else f"{base}/{entry.path if is_local else quote(entry.path)}"
        )
        is_file = is_local and not entry.url
        for candidate in (
            ()
            if entry.yanked is not None
            else _candidate(location + f"#sha256={entry.sha256}" * (not is_file), entry.file)
        ):
            label = candidate.label
            with suppress(ValueError):  # `local-version` may have left anything out of the name
                label = replace(label, accelerator=Accelerator.parse(entry.accelerator))
            yield replace(
                candidate,
                label=replace(
                    label, cxx11_abi=label.cxx11_abi if entry.cxx11_abi is None else entry.cxx11_abi
                ),
                has_sidecar=not entry.url,
                requires_python=entry.requires_python,
                targets=Targets.of(map(Arch.parse, entry.archs), map(Arch.parse, entry.ptx)),
            )


def _in_releases(repository: str, tag: str | None) -> Iterator[Candidate]:
    token = github_token()
    path = f"releases/tags/{tag}" if tag else f"releases?per_page={_MOST_RELEASES}"
    _, data = read_page(
        f"{github_api(repository)}/{path}", {"Authorization": f"Bearer {token}"} if token else {}
    )
    try:
        releases = [json.loads(data)] if tag else json.loads(data)
        assets = [
            (a["browser_download_url"], a["name"])
            for r in releases
            if not r["draft"]
            for a in r["assets"]
        ]
    except (ValueError, KeyError, TypeError):
        raise GpuwheelError(
            f"GitHub's answer is not a list of the releases of {repository}"
        ) from None
    yield from (candidate for url, name in assets for candidate in _candidate(url, name))


def _on_the_web(index: str, project: str, environment: Environment) -> list[Candidate]:
    base, torch = index.removesuffix("/index.html").rstrip("/"), environment.torch
    pages: Sequence[str] = [index]
    if not base.endswith(".html"):
        with suppress(NotFound):
            _, data = read_page(f"{base}/{catalogue.NAME}")
            if data.startswith(b"{"):  # some servers have a page for any path
                return _of(project, _in_catalogue(data, base, is_local=False))
        # PyTorch has an index for each build, and PyG a page for each build of each torch.
        own = (
            [
                f"{base}/{torch.build}/{project}/",
                f"{base}/torch-{torch.release}%2B{torch.build}.html",
            ]
            if torch
            else []
        )
        pages = [*own, f"{base}/{project}/", index]
    absent = []
    for page in pages:
        try:
            if candidates := _of(project, _on_page(*read_page(page))):
                return candidates
        except NotFound as error:
            absent.append(error)
    if len(absent) == len(pages):
        raise UsageError(
            f"there is no index with {project} at that address (--index)", absent[-1].message
        )
    return []


def _on_page(url: str, data: bytes) -> Iterator[Candidate]:
    for link in links_on(data.decode(errors="replace"), url):
        facts = link.attributes
        if "data-yanked" not in facts:
            has_sidecar = (
                facts.get("data-core-metadata", facts.get("data-dist-info-metadata", "false"))
                != "false"
            )
            yield from _candidate(
                link.url,
                link.file,
                has_sidecar=has_sidecar,
                requires_python=facts.get("data-requires-python"),
            )
