"""Proves, without running it, that the preprocessor would do again what it did before.

It would if it gets the same command, if each file that it read is unchanged, and if its searches end the
same way. A list of dependencies shows only the files: a new header may hide an old one, or answer a
`__has_include`. So every name that those files could search for is also looked up in every folder searched.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.core.files import digest_of

# Anything that is quoted like a header, anywhere: it may reach #include or __has_include through a macro.
_HEADER_NAME = re.compile(rb'[<"]([\w+-]*[./][\w./+ -]*)[>"]')
_BARE_HEADER_NAME = re.compile(rb'(?:include|INCLUDE)\w*\s*\(?\s*[<"]([^<>"\n\0]+)[>"]')
_COMPUTED_PROBE = re.compile(rb'(?:has_include|HAS_INCLUDE)\w*\s*\(\s*[^<"\s]')
_BEYOND_CONTENTS = re.compile(rb"#\s*embed\b")


@dataclass(frozen=True)
class _Scan:
    names: frozenset[bytes]
    is_plain: bool  # its contents are all that the preprocessor takes from it
    probes_unseen_names: bool  # it gives __has_include a macro, which may put any name together


class Files:
    """What is known about files, for as long as they stay the same. One run reads a header once."""

    def __init__(self) -> None:
        self._digests: dict[tuple[int, ...], str] = {}
        self._scans: dict[str, _Scan] = {}

    def digest(self, path: str, *, unchanged_since: int | None = None) -> str | None:
        """None if there is no such file, or if it has changed since that time."""
        try:
            status = os.stat(path)  # noqa: PTH116 (thousands for each call)
            if unchanged_since is not None and status.st_mtime_ns > unchanged_since < status.st_ctime_ns:
                return None
            identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if identity not in self._digests:
                self._digests[identity] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]
            return self._digests[identity]
        except OSError:
            return None

    def scan(self, path: str, digest: str) -> _Scan:
        if digest not in self._scans:
            data = Path(path).read_bytes()
            is_plain = b"__TIMESTAMP__" not in data and not (b"embed" in data and _BEYOND_CONTENTS.search(data))
            self._scans[digest] = _Scan(header_names(data), is_plain, bool(_COMPUTED_PROBE.search(data)))
        return self._scans[digest]


def header_names(data: bytes) -> frozenset[bytes]:
    return frozenset((*_HEADER_NAME.findall(data), *_BARE_HEADER_NAME.findall(data)))


@dataclass(frozen=True)
class Search:
    """Where one call of the preprocessor looks. The same call in another run has as many `bases`, in this order."""

    cwd: Path
    folders: Sequence[str]
    bases: Sequence[str]  # `folders` and other known ones: every path is recorded below one of them

    def encode(self, path: str) -> tuple[int, str]:
        for prefix, number in self._longest_first:
            if path.startswith(prefix):
                return number, path[len(prefix) - 1 :]
        return -1, path

    @cached_property
    def _longest_first(self) -> list[tuple[str, int]]:
        return sorted(
            ((f"{base}/", number) for number, base in enumerate(self.bases)), key=lambda b: (-len(b[0]), -b[1])
        )

    def decode(self, number: int, rest: str) -> str:
        return rest if number < 0 else self.bases[number] + rest

    def full(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.cwd}/{path}"


@dataclass(frozen=True)
class Evidence:
    files: Sequence[tuple[int, str, str]]  # a base, the rest of the path, the digest
    neighbours: Sequence[tuple[int, str]]  # files whose folder is searched for what they include in quotes
    names: Mapping[str, Sequence[str]]  # by their first part
    found: str  # the digest of which names exist in which folders

    def holds(self, search: Search, files: Files) -> bool:
        for number, rest, digest in self.files:
            if files.digest(search.full(search.decode(number, rest))) != digest:
                return False
        return _found(search, self.neighbours, self.names) == self.found


def gather(
    search: Search, read: Iterable[str], own: Collection[str], arguments: Sequence[str], files: Files, started: int
) -> Evidence | None:
    """The evidence for a run that began at `started` and has `read` those files. None if none would be enough."""
    recorded, names = [], set(header_names(os.fsencode(" ".join(arguments))))
    for path in read:
        digest = files.digest(search.full(path), unchanged_since=started)
        if digest is None or not (scan := files.scan(search.full(path), digest)).is_plain:
            return None
        if scan.probes_unseen_names and path in own:  # the toolchain's only wrap it, for names that are spelt out
            return None
        number, rest = search.encode(path)
        recorded.append((number, rest, digest))
        names |= scan.names
        parts = os.fsencode(rest).strip(b"/").split(b"/")  # however its name was put together, it is one of these
        names.update(b"/".join(parts[start:]) for start in range(len(parts)))
    by_first_part = defaultdict(list)
    for name in sorted(map(os.fsdecode, names)):
        by_first_part[name.partition("/")[0]].append(name)
    neighbours = list({os.path.dirname(path): search.encode(path) for path in own}.values())  # noqa: PTH120
    return Evidence(recorded, neighbours, by_first_part, _found(search, neighbours, by_first_part))


def _found(search: Search, neighbours: Sequence[tuple[int, str]], names: Mapping[str, Sequence[str]]) -> str:
    folders = [*search.folders, *(os.path.dirname(search.decode(*file)) for file in neighbours)]  # noqa: PTH120
    found = []
    for number, folder in enumerate(map(search.full, folders)):
        try:
            entries = {*os.listdir(folder), ".", "..", ""}  # noqa: PTH208
        except OSError:
            continue
        for first in sorted(entries & names.keys()):
            found += [(number, n) for n in names[first] if os.path.isfile(os.path.join(folder, n))]  # noqa: PTH113, PTH118
    return digest_of(found)
