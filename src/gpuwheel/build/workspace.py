"""The folders in which cells are built."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from gpuwheel.core.files import digest_of, require_writable
from gpuwheel.core.tree import remove_tree, tree_size


@dataclass(frozen=True)
class Workspace:
    """One cell's folder, with its copy of the source, its environment and its toolchain."""

    root: Path

    @property
    def source(self) -> Path:
        return self.root / "src"

    @property
    def venv(self) -> Path:
        return self.root / "venv"

    @property
    def shim(self) -> Path:
        return self.root / "toolchain"

    @property
    def temporary(self) -> Path:
        return self.root / "tmp"


def work_folder(cache: Path) -> Path:
    """Return the folder in which builds take place.

    It is below the cache, unless that path has characters that build scripts forget to quote.
    """
    if re.fullmatch(r"[\w/.+-]+", cache.as_posix().removeprefix(cache.drive), re.ASCII):
        return cache / "work"
    user = digest_of(os.path.expanduser("~"))[:8]  # noqa: PTH111 (never raises)
    return Path(tempfile.gettempdir()).resolve() / f"gpuwheel-work-{user}"


def require_writable_work(work: Path) -> None:
    """Raise if the work folder cannot be written, and say how to move it."""
    fix = f"Builds take place in {work}. Move that with --cache-dir or GPUWHEEL_CACHE_DIR."
    require_writable(work, fix)


def remove_idle_workspaces(work: Path, pattern: str) -> int:
    """Remove the matching folders whose lock nobody holds, and return the bytes freed.

    A run that was killed leaves such a folder.
    """
    if not os.path.isdir(work):  # noqa: PTH112 (never raises)
        return 0
    require_writable_work(work)
    freed = 0
    with FileLock(work / "lock"):
        for folder in work.glob(pattern):
            if not folder.name.startswith(("run-", "exec-", "kept-")):
                continue
            with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
                freed += tree_size(folder)
                remove_tree(folder)
    return freed


@dataclass
class HeldFolder:
    """A new folder that no other run removes while it is held."""

    path: Path
    stays: bool = False  # Set this to keep it once it is no longer held.


@contextmanager
def held_folder(work: Path, prefix: str) -> Iterator[HeldFolder]:
    """Make and lock a new folder in `work`, and remove it afterwards unless it `stays`."""
    with FileLock(work / "lock"):
        folder = HeldFolder(Path(tempfile.mkdtemp(prefix=prefix, dir=work)))
        lock = FileLock(folder.path / "lock")
        lock.acquire()
    try:
        yield folder
    finally:
        if not folder.stays:
            remove_tree(folder.path)
        lock.release()
        if not folder.stays:
            remove_tree(folder.path)  # On Windows, a lock that is held keeps its folder.


@contextmanager
def run_folder(work: Path) -> Iterator[Path]:
    """Give this run a folder of its own, after removing those of runs that were killed."""
    require_writable_work(work)
    work.mkdir(parents=True, exist_ok=True, mode=0o700)
    remove_idle_workspaces(work, "run-*")
    with held_folder(work, "run-") as folder:
        yield folder.path
