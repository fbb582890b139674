"""What an index holds. This is a stored format: docs/reference/index-format.md describes it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuwheel.core.errors import GpuwheelError, UsageError

FORMAT = 1
NAME = "gpuwheel-index.json"
SAFE_PATH = re.compile(r"\w[\w.+!-]*(/\w[\w.+!-]*)*", re.ASCII)


@dataclass(frozen=True)
class IndexEntry:
    file: str
    variant: str
    project: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    url: str | None  # None: it lies beside its page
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
    yanked: str | None = None  # the reason, which may be empty
    added: int = 0  # the revision that brought it

    @property
    def folder(self) -> str:
        return f"{self.variant}/{self.project}"

    @property
    def path(self) -> str:
        return f"{self.variant}/{self.project}/{self.file}"


@dataclass(frozen=True)
class Catalogue:
    """Each change makes a new revision, and notes the work that it leaves for the pages and files."""

    revision: int = 0
    index_url: str | None = None
    pages: Mapping[str, int] = field(
        default_factory=dict
    )  # VARIANT/PROJECT, and the revision that last changed it
    removed: Mapping[str, int] = field(
        default_factory=dict
    )  # wheels to delete, and the revision that dropped them
    wheels: Sequence[IndexEntry] = ()

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                raise UsageError(
                    f"the index {where} was written by a newer gpuwheel", "Upgrade gpuwheel."
                )
            pages, removed = (
                {path: int(n) for path, n in fields[key].items()} for key in ("pages", "removed")
            )
            wheels = [IndexEntry(**entry) for entry in fields["wheels"]]
            for path in (
                *pages,
                *removed,
                *(entry.path for entry in wheels),
            ):  # these get written and deleted
                if not SAFE_PATH.fullmatch(path):
                    raise ValueError(f"{path!r} is not a path inside the index")
            return cls(int(fields["revision"]), fields["index_url"], pages, removed, wheels)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GpuwheelError(
                f"{NAME} in {where} is damaged: {error}", "Restore it from a copy."
            ) from None

    def encode(self) -> bytes:
        """One wheel on each line, which keeps the differences small where the index is kept in git."""
        head: dict[str, Any] = {
            "format": FORMAT,
            "revision": self.revision,
            "index_url": self.index_url,
        }
        text = json.dumps(
            head | {"pages": self.pages, "removed": self.removed}, indent=1
        ).removesuffix("\n}")
        wheels = ",\n".join(f"  {json.dumps(vars(entry))}" for entry in self.wheels)
        return f'{text},\n "wheels": [\n{wheels}\n ]\n}}\n'.encode()

    @cached_property
    def by_path(self) -> dict[str, IndexEntry]:
        return {entry.path: entry for entry in self.wheels}

    def revised(self, wheels: Sequence[IndexEntry], index_url: str | None, finished: int) -> Self:
        """With `wheels` for its own, or itself if nothing differs. Work up to the revision `finished` is done."""
        revision, after = self.revision + 1, {entry.path: entry for entry in wheels}
        gone = [entry for entry in self.wheels if entry.path not in after]
        changed = [
            entry
            for path, entry in after.items()
            if (old := self.by_path.get(path)) is not entry and old != entry
        ]
        if not (gone or changed or (self.wheels and index_url not in (None, self.index_url))):
            return self
        removed = {
            path: at for path, at in self.removed.items() if at > finished and path not in after
        }
        return replace(
            self,
            revision=revision,
            index_url=index_url or self.index_url,
            pages={**self.pages, **{entry.folder: revision for entry in (*gone, *changed)}},
            removed=removed | {entry.path: revision for entry in gone if entry.url is None},
            wheels=wheels,
        )

    def plus(self, entries: Iterable[IndexEntry]) -> list[IndexEntry]:
        new = (
            replace(entry, added=self.revision + 1)
            for entry in entries
            if entry.path not in self.by_path
        )
        return [*self.wheels, *new]


def without_old_nightlies(wheels: Sequence[IndexEntry], keep: int | None) -> Sequence[IndexEntry]:
    """Count in each line of builds by itself, so that one whose nightly has been failing keeps its last wheels."""
    if keep is None:
        return wheels

    def line(entry: IndexEntry) -> object:
        torches = tuple("nightly" if "dev" in torch else torch for torch in entry.torches[:1])
        return entry.folder, entry.accelerator, torches, entry.cxx11_abi, entry.platform

    first_added: dict[object, dict[str, int]] = defaultdict(dict)
    for entry in wheels:
        if entry.nightly:
            first_added[line(entry)].setdefault(entry.version, entry.added)
    kept = {key: set(newest_first(versions)[:keep]) for key, versions in first_added.items()}
    return [entry for entry in wheels if not entry.nightly or entry.version in kept[line(entry)]]


def newest_first(first_added: Mapping[str, int]) -> list[str]:
    """A label may hold a commit, which has no order. So among equal versions, the later upload is the newer."""
    return sorted(
        first_added, key=lambda v: (Version(v.partition("+")[0]), first_added[v], v), reverse=True
    )


def matching(wheels: Sequence[IndexEntry], pattern: str) -> list[IndexEntry]:
    """`pattern` is VERSION, NAME==VERSION, or a glob of file names. A version without a label means all labels."""
    name, _, text = pattern.rpartition("==")
    try:
        wanted = Version(text)
    except InvalidVersion:
        return [entry for entry in wheels if fnmatchcase(entry.file, pattern)]
    found = [
        entry
        for entry in wheels
        if Version(entry.version if wanted.local else entry.version.partition("+")[0]) == wanted
        if not name or entry.project == canonicalize_name(name.strip())
    ]
    if len(projects := sorted({entry.project for entry in found})) > 1:
        raise UsageError(
            f"{' and '.join(projects)} each have a version {text}",
            f"Name one: {projects[0]}=={text}",
        )
    return found
