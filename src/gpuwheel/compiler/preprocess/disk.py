"""Reads files and folders, and knows which of them changed too recently to be trusted.

These functions run thousands of times for each compiler call, so they use strings and not pathlib.
Times are in nanoseconds.
"""

# ruff: noqa: PTH115, PTH116, PTH118, PTH120, PTH123, PTH208

import hashlib
import os
import stat
import time
from dataclasses import dataclass

from gpuwheel.compiler.preprocess.probes import Probes, find_probes

_SECOND = 1_000_000_000
# File times come from a clock that lags by a tick. Some file systems also round them down by up to
# two seconds.
_LAG = _SECOND // 10
_ROUNDING = 2 * _SECOND


def is_older(status: os.stat_result, moment: int) -> bool:
    """Whether the file's last change was certainly before `moment`."""
    changed = status.st_ctime_ns  # Unlike mtime, ctime cannot be set back.
    if changed % _SECOND == 0:
        changed += _ROUNDING
    return changed + _LAG < moment


@dataclass(frozen=True)
class FileFacts:
    """What is known about the contents of a file."""

    digest: str
    probes: Probes


class FileCache:
    """Remembers the facts about each file until it changes, so that a run reads a header once."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], FileFacts] = {}

    def facts(self, path: str, status: os.stat_result | None = None) -> FileFacts | None:
        """Return the facts about the file at `path`, or None if that is not a regular file.

        A caller that already has the file's `status` can pass it, to save a system call.
        """
        now = time.time_ns()
        try:
            status = status or os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return None
            facts = self._known.get(_identity(status))
            if facts:
                return facts
            with open(path, "rb") as file:
                data = file.read()
                status = os.fstat(file.fileno())
        except OSError:
            return None
        facts = FileFacts(hashlib.sha256(data).hexdigest()[:32], find_probes(data))
        if is_older(status, now):  # A newer file could change again and keep its times.
            self._known[_identity(status)] = facts
        return facts

    def digest(self, path: str, status: os.stat_result | None = None) -> str | None:
        """Return the digest of the file at `path`, or None if that is not a regular file."""
        facts = self.facts(path, status)
        return facts.digest if facts else None


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class PathWalk:
    """Resolves paths one part at a time, as the kernel does, and records each entry on the way."""

    def __init__(self) -> None:
        # The value is None for an entry that does not exist.
        self.entries: dict[str, os.stat_result | None] = {"/": os.lstat("/")}
        self._resolved: dict[str, str | None] = {"/": "/"}
        self._listed: dict[str, set[str]] = {}

    def resolve(self, path: str) -> str | None:
        """Return the absolute `path` without symbolic links, or None if it leads nowhere."""
        if path not in self._resolved:
            self._resolved[path] = None  # A loop of links finds this value, and so ends.
            self._resolved[path] = self._resolve(path)
        return self._resolved[path]

    def _resolve(self, path: str) -> str | None:
        parent, _, name = path.rpartition("/")
        folder = self.resolve(parent or "/")
        if folder is None or not self.is_folder(folder):
            return None
        if name in ("", "."):
            return folder
        if name == "..":
            return os.path.dirname(folder)
        entry = f"{folder.rstrip('/')}/{name}"
        status = _lstat(entry)
        self.entries[entry] = status
        if status is None:
            return None
        if stat.S_ISLNK(status.st_mode):
            return self.resolve(os.path.join(folder, os.readlink(entry)))
        return entry

    def is_folder(self, resolved: str) -> bool:
        status = self.entries[resolved]
        return status is not None and stat.S_ISDIR(status.st_mode)

    def names_in(self, resolved: str) -> set[str]:
        """List a folder. The names are case-folded, since some file systems ignore case."""
        if resolved not in self._listed:
            self._listed[resolved] = {name.casefold() for name in os.listdir(resolved)}
        return self._listed[resolved]

    def was_the_same_at(self, moment: int, earlier: "PathWalk") -> bool:
        """Whether nothing that this walk saw has changed since `moment`, the time of `earlier`."""
        if not all(_is_old(folder, moment) for folder in self._listed):
            return False
        return all(self._is_unchanged(entry, moment, earlier) for entry in self.entries)

    def _is_unchanged(self, entry: str, moment: int, earlier: "PathWalk") -> bool:
        now = _lstat(entry)
        if now and is_older(now, moment):
            return True
        if now and not stat.S_ISDIR(now.st_mode):
            return False
        # A folder looks new whenever something is written into it. If it had been added, removed or
        # renamed, its parent would look new too. If both do, only the earlier walk can tell.
        if _is_old(os.path.dirname(entry), moment):
            return True
        if entry not in earlier.entries:
            return False
        return _inode(earlier.entries[entry]) == _inode(self.entries[entry]) == _inode(now)


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _is_old(path: str, moment: int) -> bool:
    status = _lstat(path)
    return status is not None and is_older(status, moment)


def _inode(status: os.stat_result | None) -> tuple[int, int] | None:
    if status is None:
        return None
    return status.st_dev, status.st_ino
