"""Proves, without running the preprocessor, that it would produce the same text as before.

That is so if three things hold. It gets the same command. Each file that it read has the same
contents. And each name that it searched for leads to the same one of those files, or to none, in
every folder where it could look.

The disk is examined after the preprocessor has run. So if anything changed during the run, or just
before it, no manifest is made.
"""

# ruff: noqa: PTH118

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpuwheel.compiler.preprocess.disk import FileCache, PathWalk
from gpuwheel.compiler.preprocess.probes import Probes, find_probes
from gpuwheel.core.files import digest_of

_ALWAYS_INCLUDED = "stdc-predef.h"
_PRECOMPILED = ".gch"
# For a build's programs, these folders lead to the cell's toolkit (build/default_folders.c).
# gpuwheel itself sees the machine's files there, which say nothing of what gcc has read.
_REDIRECTED = re.compile(r"/+(usr/+local|opt)/+cuda")
_ABOVE_REDIRECTED = ("/", "/usr", "/usr/local", "/opt")


class _Unprovable(Exception):
    """Something was found whose effect on the preprocessor cannot be recorded."""


@dataclass(frozen=True)
class IncludeSearch:
    """Where one run of the preprocessor looks for headers.

    A manifest records each path relative to one of `bases`. The same call in another build has as
    many bases, in the same order, although they may lie elsewhere.
    """

    cwd: Path
    folders: Sequence[str]
    forced: Sequence[str]  # These are the headers that -include names.
    bases: Sequence[str]  # These are `folders` and the other known folders.

    def encode(self, path: str) -> tuple[int, str]:
        """Return the number of the longest base of `path`, or -1, and the rest of the path."""
        for prefix, number in self._longest_first:
            if path.startswith(prefix):
                return number, "/" + path.removeprefix(prefix)
        return -1, path

    @cached_property
    def _longest_first(self) -> list[tuple[str, int]]:
        """Return each base with a slash, and its number. Of two equal ones, the later is first."""
        prefixes = [(f"{base}/", number) for number, base in enumerate(self.bases)]
        return sorted(prefixes, key=lambda pair: (len(pair[0]), pair[1]), reverse=True)

    def decode(self, number: int, rest: str) -> str:
        """Undo `encode`."""
        if number < 0:
            return rest
        return self.bases[number] + rest

    def absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return f"{self.cwd}/{path}"


@dataclass(frozen=True)
class IncludeManifest:
    """What one run of the preprocessor read and searched for."""

    files: Sequence[tuple[int, str]]  # These files were read. `IncludeSearch.encode` names them.
    names: Sequence[str]  # These headers were searched for.
    state: str  # This is the digest of those files' contents, and of where those names lead.

    def paths(self, search: IncludeSearch) -> list[str]:
        """Return the paths that the files have for a call with this `search`."""
        return [search.decode(number, rest) for number, rest in self.files]

    def holds(self, search: IncludeSearch, files: FileCache) -> bool:
        """Whether the preprocessor would still find the same files, with the same contents."""
        read = self.paths(search)
        try:
            return _DiskState(search, files).digest(read, self.names) == self.state
        except (_Unprovable, OSError):
            return False


class ManifestRecorder:
    """Makes the manifest of one run of the preprocessor. Create it just before that run."""

    def __init__(self, search: IncludeSearch, files: FileCache) -> None:
        self._search = search
        self._files = files
        self._started = time.time_ns()
        self._before = PathWalk()
        precompiled = [name + _PRECOMPILED for name in search.forced]
        for path in (*search.bases, *search.forced, *precompiled):
            self._before.resolve(search.absolute(path))

    def manifest(
        self,
        read: Sequence[str],
        own: Collection[str],
        included: Collection[str],
        flags: Sequence[str],
    ) -> IncludeManifest | None:
        """Return the manifest, or None if no manifest could prove that the text stays the same.

        `read` are the files that the run read, and `own` those of them that are own text.
        `included` are the names in its #include directives.
        """
        state = _DiskState(self._search, self._files)
        try:
            names = sorted({_ALWAYS_INCLUDED, *included, *self._probed(read, own, flags)})
            digest = state.digest(read, names)
        except (_Unprovable, OSError):
            return None
        if not state.walk.was_the_same_at(self._started, self._before):
            return None
        return IncludeManifest([self._search.encode(path) for path in read], names, digest)

    def _probed(
        self, read: Sequence[str], own: Collection[str], flags: Sequence[str]
    ) -> Iterator[str]:
        """Yield the names that the flags and the files give to __has_include."""
        yield from _probed_names(find_probes(os.fsencode("\n".join(flags))), is_own=True)
        for path in read:
            facts = self._files.facts(self._search.absolute(path))
            if facts is None:  # #line can name a file that does not exist.
                raise _Unprovable
            yield from _probed_names(facts.probes, is_own=path in own)


def _probed_names(probes: Probes, *, is_own: bool) -> frozenset[str]:
    # The toolchain's headers hide a name only in a wrapper, and spell it out where they use that.
    if probes.has_other_inputs or (probes.has_hidden_names and is_own):
        raise _Unprovable
    return probes.names


def _is_redirected(path: str) -> bool:
    return _REDIRECTED.match(path) is not None


class _Target(NamedTuple):
    """The file that a path leads to, described by the numbers of the files that were read."""

    same_as: int | None
    # With `#pragma once`, gcc skips a file that has the contents and time of one that it has read,
    # and leaves no line marker.
    copy_of: int | None
    # gcc knows a system header by its resolved path if that is the shorter one.
    is_shorter_when_resolved: bool


class _DiskState:
    """One look at the disk. It numbers files and folders, so that its digest holds no path."""

    def __init__(self, search: IncludeSearch, files: FileCache) -> None:
        self._search = search
        self._files = files
        self.walk = PathWalk()
        self._file_numbers: dict[str, int] = {}  # The key is the resolved path.
        self._copy_numbers: dict[tuple[str, int], int] = {}  # The key is digest and time.
        self._folder_numbers: dict[str, int] = {}

    def digest(self, read: Sequence[str], names: Sequence[str]) -> str:
        """Hash the contents of the files in `read`, and where each of `names` leads."""
        if any(map(_is_redirected, (*read, *names, *self._search.forced))):
            raise _Unprovable
        facts: list[object] = []
        for number, path in enumerate(read):
            resolved = self.walk.resolve(self._search.absolute(path))
            if resolved is None:
                raise _Unprovable
            contents, second = self._contents_and_time(resolved)
            self._file_numbers.setdefault(resolved, number)
            self._copy_numbers.setdefault((contents, second), number)
            facts.append((contents, self._leads_to(path)))

        by_first_part = defaultdict(list)
        for name in names:
            for variant in (name, name + _PRECOMPILED):
                by_first_part[variant.partition("/")[0].casefold()].append(variant)
        # A name in quotes is first looked for beside the file that includes it.
        including_folders = dict.fromkeys(map(os.path.dirname, read))
        for number, folder in enumerate([*self._search.folders, *including_folders]):
            facts.append(self._look_in(folder or ".", number, by_first_part))

        for name in self._search.forced:
            for folder in (".", *self._search.folders):
                path = os.path.join(folder, name)
                facts.append((self._leads_to(path), self._leads_to(path + _PRECOMPILED)))
        return digest_of(facts)

    def _look_in(self, folder: str, number: int, names: dict[str, list[str]]) -> object:
        """Return which of `names`, grouped by their first part, lead to a file from `folder`."""
        if _is_redirected(folder) or os.path.normpath(folder) in _ABOVE_REDIRECTED:
            raise _Unprovable
        resolved = self.walk.resolve(self._search.absolute(folder))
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
        resolved = self.walk.resolve(self._search.absolute(path))
        if resolved is None:
            return None
        if path.endswith(_PRECOMPILED):  # Even a folder of this name can hold precompiled headers.
            raise _Unprovable
        if self.walk.is_folder(resolved):
            return None
        copy_of = self._copy_numbers.get(self._contents_and_time(resolved))
        return _Target(self._file_numbers.get(resolved), copy_of, len(resolved) < len(path))

    def _contents_and_time(self, resolved: str) -> tuple[str, int]:
        status = self.walk.entries[resolved]
        digest = self._files.digest(resolved, status)
        if status is None or digest is None:
            raise _Unprovable
        return digest, int(status.st_mtime)
