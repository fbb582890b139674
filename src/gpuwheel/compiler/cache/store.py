"""The results of compile steps on disk. Disposable: anything that is wrong with an entry makes it a miss."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gpuwheel.compiler.cache.remote_cache import FolderCache, RemoteCache
from gpuwheel.compiler.graph.blob import Blob

_CHECKSUM_SIZE = 32
_SLACK = 0.1  # how far past its limit the store may grow during a run


@dataclass(frozen=True)
class CacheEntry:
    """What a step wrote and said."""

    files: Mapping[str, Blob] = field(default_factory=dict)
    messages: str = ""

    def encode(self, key: str) -> bytes:
        index = [
            (name, blob.digest, blob.size, len(blob.packed)) for name, blob in self.files.items()
        ]
        header = json.dumps({"files": index, "messages": self.messages}).encode()
        body = b"".join((header, b"\n", *(blob.packed for blob in self.files.values())))
        return _checksum(key, body) + body

    @classmethod
    def decode(cls, key: str, data: bytes) -> Self | None:
        checksum, body = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
        if checksum != _checksum(key, body):
            return None
        line, _, rest = body.partition(b"\n")
        header, files, start = json.loads(line), {}, 0
        for name, digest, size, length in header["files"]:
            files[name] = Blob(digest, size, rest[start : start + length])
            start += length
        return cls(files, header["messages"])


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


class Store:
    """One file for each entry, put there by a rename, so that concurrent runs need no lock.

    A store that cannot be written or reached only makes a build slower, so that is a warning.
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
        self.folder, self._limit, self._warn = folder, limit, warn
        self._shared, self._write_shared = shared, write_shared
        self._unpruned = 0

    def get_local(self, key: str) -> CacheEntry | None:
        try:
            entry = CacheEntry.decode(key, (self.folder / _name(key)).read_bytes())
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self.folder / _name(key))  # pruning takes the least recently used first
        return entry

    def put_local(self, key: str, entry: CacheEntry) -> None:
        data = entry.encode(key)
        try:
            FolderCache(self.folder).write(_name(key), data)
        except OSError as error:
            self._warn(f"cannot write to the cache in {self.folder}: {error.strerror}")
        self._unpruned += len(data)
        if self._unpruned > self._limit * _SLACK:
            self.keep_within_limit()

    def get(self, key: str) -> CacheEntry | None:
        if (entry := self.get_local(key)) or not (shared := self._shared):
            return entry
        try:
            entry = CacheEntry.decode(key, shared.read(_name(key)) or b"")
        except OSError as error:
            self._shared = None
            self._warn(f"going on without the shared cache: {error}")
        if entry:
            self.put_local(key, entry)
        return entry

    def put(self, key: str, entry: CacheEntry) -> None:
        self.put_local(key, entry)
        if self._write_shared and (shared := self._shared):
            try:
                shared.write(_name(key), entry.encode(key))
            except OSError as error:
                self._write_shared = False
                self._warn(f"cannot write to the shared cache: {error}")

    def keep_within_limit(self) -> None:
        if self._unpruned:
            self._unpruned = 0
            prune(self.folder, self._limit)


def steps_folder(cache: Path) -> Path:
    return cache / "steps"


def _name(key: str) -> str:
    return f"{key[:2]}/{key[2:]}"


def entries(folder: Path) -> list[tuple[os.stat_result, Path]]:
    """The files of the store in `folder`, most recently used first. Nothing else there is counted, or ever removed."""
    found = []
    for path in folder.glob("[0-9a-f][0-9a-f]/*"):
        with suppress(FileNotFoundError):  # another run has pruned it
            if re.fullmatch(r"[0-9a-f]{62}|\.[0-9a-f]{16}\.partial", path.name):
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
