"""Where an index or bare files are kept: the protocol, and the folder."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import replacing, sha256_of, shown_path
from gpuwheel.ledger.files import writing_to
from gpuwheel.net.retry import WriteConflict
from gpuwheel.publish.artifact import Artifact, other_bytes

LOCK = ".gpuwheel.lock"


@dataclass(frozen=True)
class Stored:
    data: bytes
    version: str  # changes whenever the data does


class Storage(Protocol):
    """Names have forward slashes. A reader sees a file whole or not at all."""

    title: str

    def read(self, name: str) -> Stored | None: ...

    def swap(self, name: str, data: bytes, old: Stored | None) -> None:
        """Write a page or the catalogue, or raise Overtaken if it is no longer `old`."""

    def sha256(self, name: str) -> str | None: ...

    def create(self, name: str, artifact: Artifact) -> bool:
        """Store a file for good. False if the name was taken."""

    def delete(self, name: str) -> None: ...

    def listing(self) -> list[str]:
        """The files at its top."""

    def page_names(self, folder: str) -> Sequence[str]:
        """Where the page of `folder`, which is empty or ends with a slash, must be for a server to find it."""

    def require_access(self) -> None: ...


def put(storage: Storage, name: str, artifact: Artifact) -> bool:
    """Whether it had to be uploaded."""
    if (held := storage.sha256(name)) is None:
        if storage.create(name, artifact):
            return True
        held = storage.sha256(name)
    if held != artifact.sha256:
        raise other_bytes(name, storage.title, held or "unknown", artifact.sha256)
    return False


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root, self.title = root, shown_path(root)

    def read(self, name: str) -> Stored | None:
        try:
            data = (self._root / name).read_bytes()
        except FileNotFoundError:
            return None
        return Stored(data, hashlib.sha256(data).hexdigest())

    def swap(self, name: str, data: bytes, old: Stored | None) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / LOCK):  # the system lets go of it when its holder is killed
            if self.read(name) != old:
                raise WriteConflict(f"other publishers keep changing {name} in {self.title}")
            with writing_to(self._root / name), replacing(self._root / name) as temporary:
                temporary.write_bytes(data)

    def sha256(self, name: str) -> str | None:
        return sha256_of(path) if (path := self._root / name).exists() else None

    def create(self, name: str, artifact: Artifact) -> bool:
        path = self._root / name
        temporary = path.with_name(f".{os.urandom(8).hex()}.partial")
        with artifact.checked() as copy, writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(copy, temporary)
                return self._name_once(temporary, path)
            finally:
                temporary.unlink(missing_ok=True)

    def _name_once(self, temporary: Path, path: Path) -> bool:
        try:
            path.hardlink_to(temporary)  # unlike a rename, it never replaces
        except FileExistsError:
            return False
        except OSError:  # a file system without links
            with FileLock(self._root / LOCK):
                if path.exists():
                    return False
                temporary.rename(path)
        return True

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def listing(self) -> list[str]:
        return [path.name for path in self._root.glob("*")]

    def page_names(self, folder: str) -> Sequence[str]:
        return [f"{folder}index.html"]

    def require_access(self) -> None:
        nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise GpuwheelError(
                f"cannot publish to {self.title}: {nearest} is not a folder that you can write to"
            )
