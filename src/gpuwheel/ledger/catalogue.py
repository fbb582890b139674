"""The catalogue, which lists all that an index holds.

This is a stored format: docs/reference/index-format.md describes it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.ledger.shared_wheels import shared_wheels

FORMAT = 1
NAME = "gpuwheel-index.json"
COMBINED = "combined"  # This is the accelerator of a combined wheel, and the end of its variant.
SAFE_PATH = re.compile(r"\w[\w.+!-]*(/\w[\w.+!-]*)*", re.ASCII)


@dataclass(frozen=True)
class IndexEntry:
    """One wheel in the catalogue."""

    file: str
    variant: str
    project: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    url: str | None  # It is None if the wheel is stored beside its page.
    uploaded: str
    nightly: bool
    pythons: Sequence[str]
    torches: Sequence[str]
    accelerator: str
    torch_build: str | None
    cxx11_abi: bool | None
    platform: str
    archs: Sequence[str]
    ptx: Sequence[str]
    suites: Sequence[str]
    tested_on: Sequence[str]
    yanked: str | None = None  # This is the reason for a yanked wheel, and may be empty.
    added: int = 0  # This is the revision that added the wheel.

    @property
    def folder(self) -> str:
        return f"{self.variant}/{self.project}"

    @property
    def path(self) -> str:
        return f"{self.variant}/{self.project}/{self.file}"


@dataclass(frozen=True)
class Catalogue:
    """The wheels of an index.

    Each change makes a new revision, and notes which pages to rewrite and which files to delete.
    """

    revision: int = 0
    index_url: str | None = None
    # This maps VARIANT/PROJECT to the revision that last changed that page.
    pages: Mapping[str, int] = field(default_factory=dict)
    # This maps the path of each wheel to delete to the revision that dropped it.
    removed: Mapping[str, int] = field(default_factory=dict)
    wheels: Sequence[IndexEntry] = ()

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        """Read the stored catalogue of the index `where`."""
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                message = f"the index {where} was written by a newer gpuwheel"
                raise UsageError(message, "Upgrade gpuwheel.")
            pages = {path: int(revision) for path, revision in fields["pages"].items()}
            removed = {path: int(revision) for path, revision in fields["removed"].items()}
            wheels = [IndexEntry(**entry) for entry in fields["wheels"]]
            # These paths get written and deleted, so none may lead out of the index.
            for path in (*pages, *removed, *(entry.path for entry in wheels)):
                if not SAFE_PATH.fullmatch(path):
                    raise ValueError(f"{path!r} is not a path inside the index")
            return cls(int(fields["revision"]), fields["index_url"], pages, removed, wheels)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"{NAME} in {where} is damaged: {error}"
            raise GpuwheelError(message, "Restore it from a copy.") from None

    def encode(self) -> bytes:
        """Return JSON with one wheel on each line, which keeps diffs small for an index in git."""
        head = {
            "format": FORMAT,
            "revision": self.revision,
            "index_url": self.index_url,
            "pages": self.pages,
            "removed": self.removed,
        }
        unclosed = json.dumps(head, indent=1).removesuffix("\n}")
        wheels = ",\n".join(f"  {json.dumps(vars(entry))}" for entry in self.wheels)
        return f'{unclosed},\n "wheels": [\n{wheels}\n ]\n}}\n'.encode()

    @cached_property
    def by_path(self) -> dict[str, IndexEntry]:
        return {entry.path: entry for entry in self.wheels}

    @cached_property
    def shared(self) -> dict[str, list[IndexEntry]]:
        """For each VARIANT/PROJECT, the wheels of other variants that its page also lists."""
        return shared_wheels(self.wheels)

    def wheels_of(self, variant: str) -> list[IndexEntry]:
        """Return every wheel that the pages of a variant list."""
        wheels = [entry for entry in self.wheels if entry.variant == variant]
        for folder, entries in self.shared.items():
            if folder.rpartition("/")[0] == variant:
                wheels += entries
        return wheels

    def _outdated_pages(self) -> set[str]:
        """Return the pages that are older than a wheel which they list from another variant.

        A release that lists each wheel only in its own variant leaves such pages.
        """
        outdated = set()
        for folder, entries in self.shared.items():
            last_change = max(self.pages.get(entry.folder, 1) for entry in entries)
            if self.pages.get(folder, 0) < last_change:
                outdated.add(folder)
        return outdated

    def revised(self, wheels: Sequence[IndexEntry], index_url: str | None, finished: int) -> Self:
        """Return the next revision, which holds `wheels`, or this one if nothing differs.

        `finished` is the last revision whose pages are written and whose files are deleted.
        """
        after = {entry.path: entry for entry in wheels}
        gone = [entry for entry in self.wheels if entry.path not in after]
        changed = []
        for path, entry in after.items():
            old = self.by_path.get(path)
            if old is not entry and old != entry:  # Identity is much quicker to check.
                changed.append(entry)
        has_moved = bool(self.wheels) and index_url not in (None, self.index_url)
        outdated = self._outdated_pages()
        if not (gone or changed or has_moved or outdated):
            return self

        revision = self.revision + 1
        pages = dict(self.pages)
        touched = {entry.folder for entry in (*gone, *changed)} | outdated
        shared = shared_wheels(wheels)
        for folder in sorted({*self.shared, *shared}):
            listed = shared.get(folder, [])
            follows_another = any(entry.folder in touched for entry in listed)
            if follows_another or listed != self.shared.get(folder, []):
                pages[folder] = revision
        for folder in sorted(touched):
            pages[folder] = revision
        removed = {}
        for path, dropped_in in self.removed.items():
            if dropped_in > finished and path not in after:
                removed[path] = dropped_in
        for entry in gone:
            if entry.url is None:
                removed[entry.path] = revision
        index_url = index_url or self.index_url
        return type(self)(revision, index_url, pages, removed, wheels)

    def plus(self, entries: Iterable[IndexEntry]) -> list[IndexEntry]:
        """Return the wheels that the next revision has if the new ones of `entries` are added."""
        wheels = list(self.wheels)
        for entry in entries:
            if entry.path not in self.by_path:
                wheels.append(replace(entry, added=self.revision + 1))
        return wheels


def without_old_nightlies(wheels: Sequence[IndexEntry], keep: int | None) -> Sequence[IndexEntry]:
    """Return the wheels that are left if only the `keep` newest nightly versions stay.

    Each series of builds is counted by itself, so one that has been failing keeps its last wheels.
    """
    if keep is None:
        return wheels
    first_added: dict[object, dict[str, int]] = defaultdict(dict)
    for entry in wheels:
        if entry.nightly:
            first_added[_series(entry)].setdefault(entry.version, entry.added)
    kept = {series: set(newest_first(added)[:keep]) for series, added in first_added.items()}
    return [entry for entry in wheels if not entry.nightly or entry.version in kept[_series(entry)]]


def _series(entry: IndexEntry) -> object:
    """Return what a nightly wheel has in common with those of the nights before and after it."""
    torch = entry.torches[0] if entry.torches else None
    if torch and "dev" in torch:
        torch = "nightly"
    return entry.folder, entry.accelerator, torch, entry.cxx11_abi, entry.platform


def newest_first(first_added: Mapping[str, int]) -> list[str]:
    """Sort versions, given the revision that first added each.

    A label may hold a commit, which has no order. So if only labels differ, the later upload is
    the newer version.
    """

    def order(version: str) -> tuple[Version, int, str]:
        return Version(_without_label(version)), first_added[version], version

    return sorted(first_added, key=order, reverse=True)


def _without_label(version: str) -> str:
    return version.partition("+")[0]


def combined_with(wheels: Sequence[IndexEntry], paths: Collection[str]) -> list[IndexEntry]:
    """Return the other unyanked combined wheels for the Python and torch of a wheel at `paths`."""
    chosen = [entry for entry in wheels if entry.path in paths and entry.accelerator != COMBINED]
    found = []
    for entry in wheels:
        is_candidate = entry.accelerator == COMBINED and entry.yanked is None
        if is_candidate and entry.path not in paths and any(_may_hold(entry, c) for c in chosen):
            found.append(entry)
    return found


def _may_hold(combined: IndexEntry, labelled: IndexEntry) -> bool:
    release = labelled.project, _without_label(labelled.version), labelled.platform
    if release != (combined.project, combined.version, combined.platform):
        return False
    shares_python = not set(combined.pythons).isdisjoint(labelled.pythons)
    return shares_python and not set(combined.torches).isdisjoint(labelled.torches)


def matching(wheels: Sequence[IndexEntry], pattern: str) -> list[IndexEntry]:
    """Return the wheels that match VERSION, NAME==VERSION, or a glob of file names.

    A version without a label matches every label.
    """
    name, _, text = pattern.rpartition("==")
    try:
        wanted = Version(text)
    except InvalidVersion:
        return [entry for entry in wheels if fnmatchcase(entry.file, pattern)]
    found = []
    for entry in wheels:
        version = entry.version if wanted.local else _without_label(entry.version)
        is_of_project = not name or entry.project == canonicalize_name(name.strip())
        if Version(version) == wanted and is_of_project:
            found.append(entry)
    projects = sorted({entry.project for entry in found})
    if len(projects) > 1:
        message = f"{' and '.join(projects)} each have a version {text}"
        raise UsageError(message, f"Name one: {projects[0]}=={text}")
    return found
