"""Storage in a local folder."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import replacing, sha256_of, shown_path, writing_to
from gpuwheel.net.retry import WriteConflict
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.storage.base import Stored

LOCK = ".gpuwheel.lock"


class FolderStorage:
    """A `Storage` in a folder, which several publishers may write to at once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.title = shown_path(root)

    def read(self, name: str) -> Stored | None:
        try:
            data = (self._root / name).read_bytes()
        except FileNotFoundError:
            return None
        return Stored(data, hashlib.sha256(data).hexdigest())

    def swap(self, name: str, data: bytes, old: Stored | None) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / LOCK):  # The system releases it if its holder is killed.
            if self.read(name) != old:
                raise WriteConflict(f"other publishers keep changing {name} in {self.title}")
            with writing_to(self._root / name), replacing(self._root / name) as temporary:
                temporary.write_bytes(data)

    def sha256(self, name: str) -> str | None:
        path = self._root / name
        if not path.exists():
            return None
        return sha256_of(path)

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
        """Give `temporary` the name `path`, or return False if a file has that name."""
        try:
            path.hardlink_to(temporary)  # Unlike a rename, this never replaces a file.
        except FileExistsError:
            return False
        except OSError:  # The file system has no hard links.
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
        for nearest in (self._root, *self._root.parents):
            if nearest.exists():
                break
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise GpuwheelError(
                f"cannot publish to {self.title}: {nearest} is not a folder that you can write to"
            )
