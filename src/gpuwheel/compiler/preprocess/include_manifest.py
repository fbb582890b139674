"""Proves, without running it, that the preprocessor would do again what it did before.

It would if it gets the same command, if each file that it read has the same contents, and if each name
that it searched for leads to the same one of those files, or to none, in every folder where it could
look. The disk is examined after the run, so what changed during it or just before proves nothing.
"""

# ruff: noqa: PTH118, PTH120

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpuwheel.compiler.preprocess.disk import FileCache, PathWalk
from gpuwheel.compiler.preprocess.probes import find_probes
from gpuwheel.core.files import digest_of

_ALWAYS_INCLUDED = "stdc-predef.h"
_PRECOMPILED = ".gch"


class _Unsure(Exception):
    """Something was found whose effect on the preprocessor cannot be recorded."""


@dataclass(frozen=True)
class IncludeSearch:
    """Where one call of the preprocessor looks. The same call in another run has as many `bases`, in this order."""

    cwd: Path
    folders: Sequence[str]
    forced: Sequence[str]  # what -include names
    bases: Sequence[str]  # `folders` and other known ones: every path is recorded below one of them

    def encode(self, path: str) -> tuple[int, str]:
        for prefix, number in self._longest_first:
            if path.startswith(prefix):
                return number, path[len(prefix) - 1 :]
        return -1, path

    @cached_property
    def _longest_first(self) -> list[tuple[str, int]]:
        return sorted(
            ((f"{base}/", number) for number, base in enumerate(self.bases)),
            key=lambda b: (-len(b[0]), -b[1]),
        )

    def decode(self, number: int, rest: str) -> str:
        return rest if number < 0 else self.bases[number] + rest

    def full(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.cwd}/{path}"


@dataclass(frozen=True)
class IncludeManifest:
    files: Sequence[tuple[int, str]]  # each file that was read: a base, and the rest of its path
    names: Sequence[str]  # of the headers that were searched for
    state: str  # the digest of those files' contents, and of where those names lead

    def holds(self, search: IncludeSearch, files: FileCache) -> bool:
        read = [search.decode(*file) for file in self.files]
        try:
            return _State(search, files).digest(read, self.names) == self.state
        except (_Unsure, OSError):
            return False


class ManifestRecorder:
    """Made just before the preprocessor runs, and asked for the evidence afterwards."""

    def __init__(self, search: IncludeSearch, files: FileCache) -> None:
        self._search, self._files = search, files
        self._started = time.time_ns()
        self._before = PathWalk()
        precompiled = [name + _PRECOMPILED for name in search.forced]
        for path in (*search.bases, *search.forced, *precompiled):
            self._before.resolve(search.full(path))

    def manifest(
        self,
        read: Sequence[str],
        own: Collection[str],
        included: Collection[str],
        flags: Sequence[str],
    ) -> IncludeManifest | None:
        """Return None if no evidence would be enough."""
        state = _State(self._search, self._files)
        try:
            names = sorted({_ALWAYS_INCLUDED, *included, *self._probed(read, own, flags)})
            digest = state.digest(read, names)
        except (_Unsure, OSError):
            return None
        if not state.walk.was_the_same_at(self._started, self._before):
            return None
        return IncludeManifest([self._search.encode(path) for path in read], names, digest)

    def _probed(
        self, read: Sequence[str], own: Collection[str], flags: Sequence[str]
    ) -> Iterator[str]:
        found = [(find_probes(os.fsencode("\n".join(flags))), True)]
        for path in read:
            content = self._files.content(self._search.full(path))
            if content is None:  # #line can name any file
                raise _Unsure
            found.append((content.probes, path in own))
        for probes, is_own in found:
            # The toolchain's headers hide a name only in a wrapper, and their uses of it spell the name out.
            if probes.has_other_inputs or (probes.has_hidden_names and is_own):
                raise _Unsure
            yield from probes.names


class _Target(NamedTuple):
    """The file that a path leads to, by the numbers of the files that were read."""

    same_as: int | None
    # `#pragma once` makes gcc skip a file with the contents and time of another, without a line marker.
    twin_of: int | None
    # gcc knows a system header by its resolved path if that is the shorter one.
    is_shorter_when_resolved: bool


class _State:
    """One look at the disk. Files and folders are numbered, so that no path of one run is part of it."""

    def __init__(self, search: IncludeSearch, files: FileCache) -> None:
        self._search, self._files = search, files
        self.walk = PathWalk()
        self._file_numbers: dict[str, int] = {}  # by resolved path
        self._twin_numbers: dict[tuple[str, int], int] = {}  # by contents and time
        self._folder_numbers: dict[str, int] = {}

    def digest(self, read: Sequence[str], names: Sequence[str]) -> str:
        facts: list[object] = []
        for number, path in enumerate(read):
            resolved = self.walk.resolve(self._search.full(path))
            if resolved is None:
                raise _Unsure
            contents, second = self._contents_and_time(resolved)
            self._file_numbers.setdefault(resolved, number)
            self._twin_numbers.setdefault((contents, second), number)
            facts.append((contents, self._leads_to(path)))

        by_first_part = defaultdict(list)
        for name in names:
            for variant in (name, name + _PRECOMPILED):
                by_first_part[variant.partition("/")[0].casefold()].append(variant)
        # A name in quotes is first looked for beside the file that includes it.
        folders = [*self._search.folders, *dict.fromkeys(os.path.dirname(path) for path in read)]
        facts += [
            self._look_in(folder or ".", number, by_first_part)
            for number, folder in enumerate(folders)
        ]

        for name in self._search.forced:
            for folder in (".", *self._search.folders):
                path = os.path.join(folder, name)
                facts.append((self._leads_to(path), self._leads_to(path + _PRECOMPILED)))
        return digest_of(facts)

    def _look_in(self, folder: str, number: int, names: dict[str, list[str]]) -> object:
        resolved = self.walk.resolve(self._search.full(folder))
        if resolved is None or not self.walk.is_folder(resolved):
            return None
        present = self.walk.names_in(resolved) | {"", ".", ".."}
        found = []
        for first_part in sorted(present & names.keys()):
            for name in names[first_part]:
                target = self._leads_to(os.path.join(folder, name))
                if target:
                    found.append((name, target))
        # gcc drops a folder that is on its search path twice, under whatever names.
        return self._folder_numbers.setdefault(resolved, number), found

    def _leads_to(self, path: str) -> _Target | None:
        resolved = self.walk.resolve(self._search.full(path))
        if resolved is None:
            return None
        if path.endswith(_PRECOMPILED):  # which may be a folder of them
            raise _Unsure
        if self.walk.is_folder(resolved):
            return None
        twin = self._twin_numbers.get(self._contents_and_time(resolved))
        return _Target(self._file_numbers.get(resolved), twin, len(resolved) < len(path))

    def _contents_and_time(self, resolved: str) -> tuple[str, int]:
        status = self.walk.entries[resolved]
        digest = self._files.digest(resolved, status)
        if status is None or digest is None:
            raise _Unsure
        return digest, int(status.st_mtime)
