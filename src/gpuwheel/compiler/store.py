"""The results of compile steps on disk. Disposable: anything that is wrong with an entry makes it a miss."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gpuwheel.compiler.blob import Blob
from gpuwheel.core.files import replacing

_CHECKSUM_SIZE = 32


@dataclass(frozen=True)
class Entry:
    """What a step wrote and said."""

    files: Mapping[str, Blob] = field(default_factory=dict)
    messages: str = ""

    def encode(self, key: str) -> bytes:
        index = [(name, blob.digest, blob.size, len(blob.packed)) for name, blob in self.files.items()]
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


@dataclass(frozen=True)
class Store:
    """One file for each entry, put there by a rename, so that concurrent runs need no lock."""

    folder: Path

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

    def get(self, key: str) -> Entry | None:
        try:
            entry = Entry.decode(key, self._path(key).read_bytes())
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._path(key))  # pruning takes the least recently used first
        return entry

    def put(self, key: str, entry: Entry) -> None:
        with replacing(self._path(key)) as temporary:
            temporary.write_bytes(entry.encode(key))
