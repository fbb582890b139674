"""The index target: wheels first, then the catalogue, then the pages that are made from it.

No step needs a later one to leave the index working, and the front page, written last, says how far all is done.
"""

import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.ledger import catalogue
from gpuwheel.ledger.catalogue import Catalogue, IndexEntry, without_old_nightlies
from gpuwheel.ledger.files import writing_to
from gpuwheel.net.retry import retry_on_conflict
from gpuwheel.publish.artifact import Artifact, Values, other_bytes
from gpuwheel.publish.storage.folder import Storage, Stored, put
from gpuwheel.publish.storage.location import storage_opener
from gpuwheel.publish.targets import pages
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings

if TYPE_CHECKING:
    from gpuwheel.publish.targets.github import GithubTarget

_parse = lru_cache(maxsize=1)(
    Catalogue.parse
)  # it is read before the uploads and after them, and seldom differs


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    assert table.url
    release = None
    if table.is_on_github:
        from gpuwheel.publish.targets.github import GithubTarget  # httpx is slow to import.

        release = GithubTarget(table)
    storage = storage_opener(table, context.base)(table.url.text)
    return IndexTarget(table, storage, release, stable_abi=context.settings.stable_abi)


class IndexTarget:
    """`release` keeps the wheels, where they do not lie beside the pages."""

    def __init__(
        self,
        settings: TargetSettings,
        storage: Storage,
        release: "GithubTarget | None",
        *,
        stable_abi: bool,
    ) -> None:
        self.title = storage.title
        self._settings, self._storage, self._release, self._stable_abi = (
            settings,
            storage,
            release,
            stable_abi,
        )

    def _variant(self, cell: Cell, values: Values) -> str:
        if template := self._settings.variant:
            variant = re.sub(r"/+", "/", template.render(values)).strip("/")
            if not catalogue.SAFE_PATH.fullmatch(variant):
                message = f"{variant!r} cannot name the sub-index of {cell.id}{self._settings.where('variant')}"
                raise UsageError(
                    message,
                    "It needs letters or digits, with dots, hyphens or slashes between them.",
                )
            return variant
        torch = (
            cell.torch
            and not self._stable_abi
            and f"torch{'nightly' if cell.torch.nightly else cell.torch}"
        )
        abi = cell.cxx11_abi is not None and f"cxx11abi{cell.cxx11_abi}".lower()
        return "-".join(
            part
            for part in (str(cell.accelerator), torch, abi, "vendor" * cell.vendor_torch)
            if part
        )

    def _path(self, artifact: Artifact) -> str:
        recorded_wheel = artifact.recorded_wheel
        project = canonicalize_name(recorded_wheel.wheel.name.distribution)
        return f"{self._variant(recorded_wheel.cell, recorded_wheel.values())}/{project}/{artifact.name}"

    def _load(self) -> tuple[Catalogue, Stored | None, int]:
        """The catalogue, its file, and the revision up to which the pages and deletions are done."""
        front = self._storage.read("index.html")  # first, so that it cannot be the newer of the two
        stored = self._storage.read(catalogue.NAME)
        current = _parse(stored.data, self.title) if stored else Catalogue()
        if (finished := pages.revision_of(front.data) if front else 0) is None:
            raise UsageError(
                f"{self.title} has an index.html that gpuwheel did not write",
                'Choose a folder or prefix of its own. To add wheels to an index that others keep, use to = "files".',
            )
        if finished > current.revision:
            message = f"{catalogue.NAME} in {self.title} is missing, or older than the pages"
            raise GpuwheelError(
                message, "Restore it. To go on from an older copy, delete every page first."
            )
        return current, stored, finished

    @cached_property
    def _first_look(self) -> tuple[Catalogue, Stored | None, int]:
        return self._load()

    @property
    def _before(self) -> Catalogue:
        return self._first_look[0]

    def place(self, artifact: Artifact) -> str:
        return (
            self._release.place(artifact)
            if self._release
            else f"{self.title}/{self._path(artifact)}"
        )

    @cached_property
    def _listings(self) -> dict[str, Listing]:
        """The files of each variant. One that a killed run left off the pages is still missing."""
        current, _, finished = self._first_look
        files = defaultdict(list)
        for entry in current.wheels:
            if entry.added <= finished:
                files[entry.variant].append(entry.file)
        return {variant: Listing(names) for variant, names in files.items()}

    def listing(self, project: str, cell: Cell, values: Values) -> Listing:
        return self._listings.get(self._variant(cell, values), Listing())

    def stored_sha256(self, artifact: Artifact) -> str | None:
        if entry := self._before.by_path.get(path := self._path(artifact)):
            return entry.sha256
        stray = (
            self._release.stored_sha256(artifact) if self._release else self._storage.sha256(path)
        )
        return (
            None if stray == artifact.sha256 else stray
        )  # a killed run's upload is not published yet

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        keep, entries = (
            self._settings.keep_nightlies,
            [self._entry(artifact, None) for artifact in new],
        )
        kept = {entry.path for entry in without_old_nightlies(self._before.plus(entries), keep)}
        published = {entry.path.lower(): entry for entry in self._before.wheels}
        for entry in entries:
            other = published.get(entry.path.lower(), entry)
            if other.file != entry.file:
                yield GpuwheelError(
                    f"{self.title} already has {other.file}, which installers take for {entry.file}",
                    "Leave it out, or raise the version or `build-number`.",
                )
            elif not catalogue.SAFE_PATH.fullmatch(entry.path):
                yield GpuwheelError(
                    f"installers would not take a file named {entry.file}",
                    "Give it its own name back.",
                )
            elif entry.path not in kept:
                message = f"{entry.file} is older than the {keep} nightlies that {self.title} keeps"
                yield GpuwheelError(message, "Leave it out, or raise `keep-nightlies`.")
        if self._release:
            yield from self._release.obstacles(
                [file for artifact in new for file in (artifact, _sidecar(artifact, Path()))]
            )

    def require_access(self) -> None:
        self._storage.require_access()
        if self._release:
            self._release.require_access()

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        new = [
            artifact for artifact in artifacts if self._path(artifact) not in self._before.by_path
        ]
        entries = self._upload(new)

        def add(current: Catalogue) -> Sequence[IndexEntry]:
            for entry in entries:
                if (other := current.by_path.get(entry.path, entry)).sha256 != entry.sha256:
                    raise other_bytes(entry.path, self.title, other.sha256, entry.sha256)
            return without_old_nightlies(current.plus(entries), self._settings.keep_nightlies)

        self.change(add)
        for artifact in new:
            sent(artifact)

    def _upload(self, new: Sequence[Artifact]) -> list[IndexEntry]:
        """A sidecar that a page names and that is not there stops pip and uv, so both files go before the entry."""
        with tempfile.TemporaryDirectory(prefix="gpuwheel-sidecars-") as scratch:
            files = []
            for number, artifact in enumerate(new):
                sidecar = _sidecar(artifact, Path(scratch, str(number)))
                sidecar.path.parent.mkdir()
                with writing_to(sidecar.path):
                    sidecar.path.write_bytes(_metadata(artifact))
                files += [artifact, sidecar]
            if self._release:
                self._release.send(files, lambda _artifact: None)
            else:
                for file in files:
                    put(self._storage, self._path(file), file)
        return [
            self._entry(artifact, self._release.download_url(artifact) if self._release else None)
            for artifact in new
        ]

    def find(self, pattern: str) -> dict[str, str]:
        entries = catalogue.matching(self._before.wheels, pattern)
        return {entry.path: entry.file for entry in entries}

    def mark(self, paths: Collection[str], yanked: str | None) -> None:
        self.change(
            lambda now: [replace(e, yanked=yanked) if e.path in paths else e for e in now.wheels]
        )

    def change(self, edit: Callable[[Catalogue], Sequence[IndexEntry]]) -> None:
        """Give the catalogue the wheels that `edit` makes of it, and bring the pages up to date."""

        def commit() -> tuple[Catalogue, int]:
            current, stored, finished = self._load()
            if (
                revised := current.revised(edit(current), self._settings.index_url, finished)
            ) is not current:
                self._storage.swap(catalogue.NAME, revised.encode(), stored)
            return revised, finished

        current, finished = retry_on_conflict(commit)
        if finished == current.revision:
            return
        for folder, page in pages.changed_pages(current, finished):
            self._write_page(folder, page, current.revision)
        for path in (path for path, revision in current.removed.items() if revision > finished):
            self._storage.delete(f"{path}.metadata")
            self._storage.delete(path)
        self._write_page("", pages.front_page(current), current.revision)

    def _write_page(self, folder: str, page: bytes, revision: int) -> None:
        def write(name: str) -> None:
            old = self._storage.read(name)
            if (
                old is None or (pages.revision_of(old.data) or 0) < revision
            ):  # a slow publisher undoes nothing
                self._storage.swap(name, page, old)

        for name in self._storage.page_names(folder):
            retry_on_conflict(partial(write, name))

    def _entry(self, artifact: Artifact, url: str | None) -> IndexEntry:
        recorded_wheel, targets = artifact.recorded_wheel, artifact.targets
        wheel, cell = recorded_wheel.wheel, recorded_wheel.cell
        return IndexEntry(
            file=artifact.name,
            variant=self._variant(cell, recorded_wheel.values()),
            project=canonicalize_name(wheel.name.distribution),
            version=str(wheel.name.version),
            sha256=artifact.sha256,
            size=wheel.size,
            metadata_sha256=hashlib.sha256(_metadata(artifact)).hexdigest(),
            requires_python=" ".join(wheel.metadata.get("Requires-Python", "").split()) or None,
            url=url,
            uploaded=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            nightly=wheel.name.version.is_devrelease or bool(cell.torch and cell.torch.nightly),
            pythons=[str(python) for python in (cell.python, *cell.also_pythons)],
            torches=[str(torch) for torch in (cell.torch, *cell.also_torches) if torch],
            accelerator=str(cell.accelerator),
            torch_build=str(cell.torch_build) if cell.torch_build else None,
            cxx11_abi=cell.cxx11_abi,
            platform=str(cell.platform),
            archs=list(map(str, targets.archs)),
            ptx=list(map(str, targets.ptx)),
            suites=list(artifact.suites),
            tested_on=list(artifact.tested_on),
        )


def _metadata(artifact: Artifact) -> bytes:
    if artifact.recorded_wheel.metadata is None:
        raise UsageError(
            f"{artifact.name} has no METADATA, so no installer can take it from an index"
        )
    return artifact.recorded_wheel.metadata


def _sidecar(artifact: Artifact, folder: Path) -> Artifact:
    return Artifact(
        folder / f"{artifact.name}.metadata",
        hashlib.sha256(_metadata(artifact)).hexdigest(),
        artifact.recorded_wheel,
    )
