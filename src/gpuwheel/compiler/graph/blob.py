"""The contents of a file that passes between steps."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import zstandard


@dataclass(frozen=True)
class Blob:
    """Kept compressed: a build has many 15 MB texts in flight, and a reused one is never unpacked."""

    digest: str
    size: int
    packed: bytes = field(repr=False, compare=False)

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(hashlib.sha256(data).hexdigest(), len(data), zstandard.compress(data, 1))

    def read(self) -> bytes:
        return zstandard.decompress(self.packed)
