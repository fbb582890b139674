"""The target that keeps a package index.

It writes the wheels first, then the catalogue, then the pages that are made from the catalogue.
The index works if a run stops after any step. The front page is written last, so its revision
shows how much has been finished.
"""

import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.files import writing_to
from gpuwheel.ledger import catalogue
from gpuwheel.ledger.catalogue import Catalogue, IndexEntry, without_old_nightlies
from gpuwheel.net.retry import retry_on_conflict
from gpuwheel.publish.artifact import Artifact, Values, other_bytes
from gpuwheel.publish.combined_plan import names_a_build
from gpuwheel.publish.storage.base import Storage, Stored, put
from gpuwheel.publish.storage.location import storage_opener
from gpuwheel.publish.targets import pages
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.template import Template

if TYPE_CHECKING:
    from gpuwheel.publish.targets.github import GithubTarget

# The catalogue is read before the uploads and after them, and seldom differs.
_parse = lru_cache(maxsize=1)(Catalogue.parse)


@dataclass(frozen=True)
class _IndexState:
    """An index as it was when it was read."""

    catalogue: Catalogue
    stored: Stored | None  # This is the catalogue's file, which a new index lacks.
    finished: int  # The pages are written and the deletions are done up to this revision.


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    assert table.url
    release = None
    if table.is_on_github:
        from gpuwheel.publish.targets.github import GithubTarget  # httpx is slow to import.

        release = GithubTarget(table)
    storage = storage_opener(table, context.base)(table.url.text)
    return IndexTarget(table, storage, release, stable_abi=context.settings.stable_abi)


class IndexTarget:
    """A `Target` that is a static index in `storage`.

    With `release`, the wheels are kept on GitHub, and only the pages are in `storage`.
    """

    def __init__(
        self,
        settings: TargetSettings,
        storage: Storage,
        release: "GithubTarget | None",
        *,
        stable_abi: bool,
    ) -> None:
        self.title = storage.title
        self._settings = settings
        self._storage = storage
        self._release = release
        self._stable_abi = stable_abi

    def _variant(self, cell: Cell | None, values: Values) -> str:
        """Return the name of the sub-index that holds the cell's wheel, or else a combined one."""
        template = self._settings.variant
        if cell is None:
            template = _combined_variant(template)
        elif not template:
            return _default_variant(cell, stable_abi=self._stable_abi)
        variant = re.sub(r"/+", "/", template.render(values)).strip("/")
        if not catalogue.SAFE_PATH.fullmatch(variant):
            where = self._settings.where("variant")
            owner = cell.id if cell else "a combined wheel"
            raise UsageError(
                f"{variant!r} cannot name the sub-index of {owner}{where}",
                "It needs letters or digits, with dots, hyphens or slashes between them.",
            )
        return variant

    def _path(self, artifact: Artifact) -> str:
        recorded_wheel = artifact.recorded_wheel
        variant = self._variant(artifact.cell, recorded_wheel.values())
        project = canonicalize_name(recorded_wheel.wheel.name.distribution)
        return f"{variant}/{project}/{artifact.name}"

    def _load(self) -> _IndexState:
        # The front page is read first, so that it cannot be the newer of the two.
        front = self._storage.read("index.html")
        stored = self._storage.read(catalogue.NAME)
        current = _parse(stored.data, self.title) if stored else Catalogue()
        finished = pages.revision_of(front.data) if front else 0
        if finished is None:
            raise UsageError(
                f"{self.title} has an index.html that gpuwheel did not write",
                "Choose a folder or prefix of its own. "
                'To add wheels to an index that others keep, use to = "files".',
            )
        if finished > current.revision:
            raise GpuwheelError(
                f"{catalogue.NAME} in {self.title} is missing, or older than the pages",
                "Restore it. To go on from an older copy, delete every page first.",
            )
        return _IndexState(current, stored, finished)

    @cached_property
    def _initial(self) -> _IndexState:
        """The index before this run changed anything."""
        return self._load()

    def place(self, artifact: Artifact) -> str:
        if self._release:
            return self._release.place(artifact)
        return f"{self.title}/{self._path(artifact)}"

    @cached_property
    def _listings(self) -> dict[str, Listing]:
        """The files of each variant. One that a killed run left off the pages is still missing."""
        files = defaultdict(list)
        for entry in self._initial.catalogue.wheels:
            if entry.added <= self._initial.finished:
                files[entry.variant].append(entry.file)
        return {variant: Listing(names) for variant, names in files.items()}

    def listing(self, project: str, cell: Cell | None, values: Values) -> Listing:
        return self._listings.get(self._variant(cell, values), Listing())

    def stored_sha256(self, artifact: Artifact) -> str | None:
        entries = self._initial.catalogue.by_path
        path = self._path(artifact)
        if path in entries:
            return entries[path].sha256
        if self._release:
            unlisted = self._release.stored_sha256(artifact)
        else:
            unlisted = self._storage.sha256(path)
        if unlisted == artifact.sha256:
            return None  # A killed run uploaded it, but it is not published yet.
        return unlisted

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        keep = self._settings.keep_nightlies
        entries = [self._entry(artifact, None) for artifact in new]
        before = self._initial.catalogue
        kept = {entry.path for entry in without_old_nightlies(before.plus(entries), keep)}
        published = {entry.path.lower(): entry for entry in before.wheels}
        for entry in entries:
            other = published.get(entry.path.lower(), entry)
            if other.file != entry.file:
                yield GpuwheelError(
                    f"{self.title} already has {other.file}, "
                    f"which installers take for {entry.file}",
                    "Leave it out, or raise the version or `build-number`.",
                )
            elif not catalogue.SAFE_PATH.fullmatch(entry.path):
                message = f"installers would not take a file named {entry.file}"
                yield GpuwheelError(message, "Give it its own name back.")
            elif entry.path not in kept:
                message = f"{entry.file} is older than the {keep} nightlies that {self.title} keeps"
                yield GpuwheelError(message, "Leave it out, or raise `keep-nightlies`.")
        if self._release:
            files = []
            for artifact in new:
                files += [artifact, _sidecar(artifact, Path())]
            yield from self._release.obstacles(files)

    def require_access(self) -> None:
        self._storage.require_access()
        if self._release:
            self._release.require_access()

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        published = self._initial.catalogue.by_path
        new = [artifact for artifact in artifacts if self._path(artifact) not in published]
        entries = self._upload(new)

        def add(current: Catalogue) -> Sequence[IndexEntry]:
            for entry in entries:
                other = current.by_path.get(entry.path)
                if other and other.sha256 != entry.sha256:
                    raise other_bytes(entry.path, self.title, other.sha256, entry.sha256)
            return without_old_nightlies(current.plus(entries), self._settings.keep_nightlies)

        self.change(add)
        for artifact in new:
            sent(artifact)

    def _upload(self, new: Sequence[Artifact]) -> list[IndexEntry]:
        """Upload each wheel and its .metadata file, and return their entries for the catalogue.

        Both go before the entry, since pip and uv fail if a page names a missing .metadata file.
        """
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
                return [self._entry(wheel, self._release.download_url(wheel)) for wheel in new]
            for file in files:
                put(self._storage, self._path(file), file)
            return [self._entry(wheel, None) for wheel in new]

    def find(self, pattern: str) -> dict[str, str]:
        entries = catalogue.matching(self._initial.catalogue.wheels, pattern)
        return {entry.path: entry.file for entry in entries}

    def combined_with(self, paths: Collection[str]) -> list[str]:
        wheels = self._initial.catalogue.wheels
        return [entry.file for entry in catalogue.combined_with(wheels, paths)]

    def mark(self, paths: Collection[str], yanked: str | None) -> None:
        def edit(current: Catalogue) -> list[IndexEntry]:
            wheels = list(current.wheels)
            for position, entry in enumerate(wheels):
                if entry.path in paths:
                    wheels[position] = replace(entry, yanked=yanked)
            return wheels

        self.change(edit)

    def change(self, edit: Callable[[Catalogue], Sequence[IndexEntry]]) -> None:
        """Replace the catalogue's wheels with those that `edit` returns, and update the pages.

        `edit` is called again if another publisher changes the catalogue meanwhile.
        """

        def commit() -> tuple[Catalogue, int]:
            state = self._load()
            wheels = edit(state.catalogue)
            revised = state.catalogue.revised(wheels, self._settings.index_url, state.finished)
            if revised is not state.catalogue:
                self._storage.swap(catalogue.NAME, revised.encode(), state.stored)
            return revised, state.finished

        current, finished = retry_on_conflict(commit)
        if finished == current.revision:
            return
        for folder, page in pages.changed_pages(current, finished):
            self._write_page(folder, page, current.revision)
        for path, revision in current.removed.items():
            if revision > finished:
                self._storage.delete(f"{path}.metadata")
                self._storage.delete(path)
        self._write_page("", pages.front_page(current), current.revision)

    def _write_page(self, folder: str, page: bytes, revision: int) -> None:
        """Write a page unless the stored one is as new, so that a slow publisher undoes nothing."""

        def write(name: str) -> None:
            old = self._storage.read(name)
            if old is None or (pages.revision_of(old.data) or 0) < revision:
                self._storage.swap(name, page, old)

        for name in self._storage.page_names(folder):
            retry_on_conflict(partial(write, name))

    def _entry(self, artifact: Artifact, url: str | None) -> IndexEntry:
        """Return the wheel's entry. `url` is its address if it is not stored beside its page."""
        recorded_wheel, targets = artifact.recorded_wheel, artifact.targets
        wheel, cell = recorded_wheel.wheel, recorded_wheel.cell
        entry = IndexEntry(
            file=artifact.name,
            variant=self._variant(artifact.cell, recorded_wheel.values()),
            project=canonicalize_name(wheel.name.distribution),
            version=str(wheel.name.version),
            sha256=artifact.sha256,
            size=wheel.size,
            metadata_sha256=hashlib.sha256(_metadata(artifact)).hexdigest(),
            requires_python=" ".join(wheel.metadata.get("Requires-Python", "").split()) or None,
            url=url,
            uploaded=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            nightly=wheel.name.version.is_devrelease or bool(cell.torch and cell.torch.nightly),
            pythons=artifact.pythons,
            torches=artifact.torches,
            accelerator=str(cell.accelerator),
            torch_build=str(cell.torch_build) if cell.torch_build else None,
            cxx11_abi=cell.cxx11_abi,
            platform=str(cell.platform),
            archs=list(map(str, targets.archs)),
            ptx=list(map(str, targets.ptx)),
            suites=list(artifact.suites),
            tested_on=list(artifact.tested_on),
        )
        if not artifact.is_combined:
            return entry
        return replace(entry, accelerator=catalogue.COMBINED, torch_build=None, cxx11_abi=None)


def _combined_variant(template: Template | None) -> Template:
    """Return the variant of combined wheels. It stays in any folder such as nightly/."""
    folders = []
    for folder in template.text.split("/")[:-1] if template else ():
        if names_a_build(Template(folder)):
            break
        folders.append(folder)
    return Template("/".join([*folders, catalogue.COMBINED]))


def _default_variant(cell: Cell, *, stable_abi: bool) -> str:
    """Return a name such as cu128-torch2.9."""
    parts = [str(cell.accelerator)]
    if cell.torch and not stable_abi:
        parts.append("torchnightly" if cell.torch.nightly else f"torch{cell.torch}")
    if cell.cxx11_abi is not None:
        parts.append(f"cxx11abi{cell.cxx11_abi}".lower())
    if cell.vendor_torch:
        parts.append("vendor")
    return "-".join(parts)


def _metadata(artifact: Artifact) -> bytes:
    if artifact.recorded_wheel.metadata is None:
        raise UsageError(
            f"{artifact.name} has no METADATA, so no installer can take it from an index"
        )
    return artifact.recorded_wheel.metadata


def _sidecar(artifact: Artifact, folder: Path) -> Artifact:
    """Return the wheel's .metadata file (PEP 658) as an artifact in `folder`. It is not written."""
    return Artifact(
        folder / f"{artifact.name}.metadata",
        hashlib.sha256(_metadata(artifact)).hexdigest(),
        artifact.recorded_wheel,
    )
