"""The contents of a file that passes between steps."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import zstandard


@dataclass(frozen=True)
class Blob:
    """A file's contents, with their digest and size.

    They are kept compressed, because a build holds many 15 MB texts at once, and never needs to
    read one whose step is reused.
    """

    digest: str
    size: int
    packed: bytes = field(repr=False, compare=False)

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(hashlib.sha256(data).hexdigest(), len(data), zstandard.compress(data, 1))

    def read(self) -> bytes:
        return zstandard.decompress(self.packed)
