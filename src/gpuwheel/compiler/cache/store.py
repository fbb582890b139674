"""Keeps the results of compile steps on disk.

The store is disposable: an entry that is damaged in any way counts as a miss.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from gpuwheel.compiler.cache.remote_cache import FolderCache, RemoteCache
from gpuwheel.compiler.graph.blob import Blob

_CHECKSUM_SIZE = 32
_SLACK = 0.1  # During a run, the store may grow past its limit by this share.
_ENTRY_NAME = re.compile(r"[0-9a-f]{62}|\.[0-9a-f]{16}\.partial")


@dataclass(frozen=True)
class CacheEntry:
    """The files that a step wrote, the messages that it printed, and the time that it took."""

    files: Mapping[str, Blob] = field(default_factory=dict)
    messages: str = ""
    cpu_seconds: float = field(default=0.0, compare=False)  # It is 0 if that is unknown.

    def with_only(self, name: str) -> Self:
        """Return this entry without any file but `name`."""
        return replace(self, files={name: self.files[name]})

    def encode(self, key: str) -> bytes:
        """Return the entry as it is stored: a checksum, a line of JSON, and the packed files."""
        index, contents = [], []
        for name, blob in self.files.items():
            index.append((name, blob.digest, blob.size, len(blob.packed)))
            contents.append(blob.packed)
        facts = {"files": index, "messages": self.messages, "cpu_seconds": self.cpu_seconds}
        header = json.dumps(facts).encode()
        body = b"".join((header, b"\n", *contents))
        return _checksum(key, body) + body

    @classmethod
    def decode(cls, key: str, data: bytes) -> Self | None:
        """Undo `encode`. Return None if `data` is damaged, or was stored under another key."""
        checksum, body = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
        if checksum != _checksum(key, body):
            return None
        first_line, _, contents = body.partition(b"\n")
        header = json.loads(first_line)
        files = {}
        start = 0
        for name, digest, size, length in header["files"]:
            files[name] = Blob(digest, size, contents[start : start + length])
            start += length
        return cls(files, header["messages"], header.get("cpu_seconds", 0.0))


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


class Store:
    """The local cache of entries, with an optional shared cache behind it.

    Each entry is one file, which is put in place by a rename, so concurrent runs need no lock. A
    cache that cannot be written or reached only makes a build slower, so that is just a warning.
    """

    def __init__(
        self,
        folder: Path,
        limit: int,
        warn: Callable[[str], None],
        shared: RemoteCache | None = None,
        *,
        write_shared: bool = False,
    ) -> None:
        self.folder = folder
        self._limit = limit
        self._warn = warn
        self._shared = shared
        self._write_shared = write_shared
        self._bytes_since_pruning = 0

    def get_local(self, key: str) -> CacheEntry | None:
        """Look `key` up on this machine only."""
        path = self.folder / _file_name(key)
        try:
            entry = CacheEntry.decode(key, path.read_bytes())
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # Pruning removes the least recently used entries first.
        return entry

    def put_local(self, key: str, entry: CacheEntry) -> None:
        """Store `entry` on this machine only."""
        data = entry.encode(key)
        try:
            FolderCache(self.folder).write(_file_name(key), data)
        except OSError as error:
            self._warn(f"cannot write to the cache in {self.folder}: {error.strerror}")
        self._bytes_since_pruning += len(data)
        if self._bytes_since_pruning > self._limit * _SLACK:
            self.keep_within_limit()

    def get(self, key: str) -> CacheEntry | None:
        """Look `key` up on this machine, and then in the shared cache."""
        entry = self.get_local(key)
        shared = self._shared  # Another thread may set it to None.
        if entry or not shared:
            return entry
        try:
            entry = CacheEntry.decode(key, shared.read(_file_name(key)) or b"")
        except OSError as error:
            self._shared = None
            self._warn(f"going on without the shared cache: {error}")
        if entry:
            self.put_local(key, entry)
        return entry

    def put(self, key: str, entry: CacheEntry) -> None:
        """Store `entry` on this machine, and in the shared cache if that may be written."""
        self.put_local(key, entry)
        shared = self._shared
        if shared and self._write_shared:
            try:
                shared.write(_file_name(key), entry.encode(key))
            except OSError as error:
                self._write_shared = False
                self._warn(f"cannot write to the shared cache: {error}")

    def keep_within_limit(self) -> None:
        """Prune the store, if anything was added since it was last pruned."""
        if self._bytes_since_pruning:
            self._bytes_since_pruning = 0
            prune(self.folder, self._limit)


def steps_folder(cache: Path) -> Path:
    """Return where the store lies in gpuwheel's cache folder."""
    return cache / "steps"


def _file_name(key: str) -> str:
    return f"{key[:2]}/{key[2:]}"


def entries(folder: Path) -> list[tuple[os.stat_result, Path]]:
    """Return the files of the store in `folder`, with the most recently used first.

    Any other file in that folder is left out, so it is never counted or removed.
    """
    found = []
    for path in folder.glob("[0-9a-f][0-9a-f]/*"):
        with suppress(FileNotFoundError):  # Another run may have pruned it.
            if _ENTRY_NAME.fullmatch(path.name):
                found.append((path.stat(), path))
    return sorted(found, key=lambda item: -item[0].st_mtime_ns)


def prune(folder: Path, limit: int) -> int:
    """Remove the least recently used entries beyond `limit` bytes, and return the bytes freed."""
    total = freed = 0
    for status, path in entries(folder):
        total += status.st_size
        if total > limit:
            with suppress(OSError):
                path.unlink()
                freed += status.st_size
    return freed
