"""Private copies of files, so that the bytes that are hashed are the bytes that are used.

A build may replace or rewrite a wheel at any moment. So whatever checks, installs or uploads a
wheel reads a copy that no other program knows of, and the sha256 is taken from that same copy.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import sha256_of, writing_to

_CHUNK = 1 << 20


class Changed(GpuwheelError):
    """A file no longer has the bytes that this run saw first."""

    def __init__(self, path: Path, since: str) -> None:
        super().__init__(
            f"{path.name} has changed since {since}",
            f"Wait until nothing else writes to {path.parent}, and run the same command again.",
        )


@contextmanager
def private_copy(path: Path, name: str) -> Iterator[Path]:
    """Yield a copy of `path` that is called `name`, alone in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as folder:
        copy = Path(folder, name)
        with writing_to(copy), copy.open("wb") as file:
            file.writelines(_chunks(path))
        yield copy


@contextmanager
def checked_copy(path: Path, name: str, sha256: str) -> Iterator[Path]:
    """Yield a private copy of `path` that has this sha256, or raise Changed."""
    with private_copy(path, name) as copy:
        if sha256_of(copy) != sha256:
            raise Changed(path, "it was checked")
        yield copy


def _chunks(path: Path) -> Iterator[bytes]:
    """Read `path`. Unlike shutil.copyfile, this tells a failed read from a failed write."""
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk
    except FileNotFoundError:
        raise Changed(path, "this run found it: it is gone") from None
    except OSError as error:
        raise GpuwheelError(f"cannot read {path}: {error.strerror}") from None
