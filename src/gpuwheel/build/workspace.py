"""The folders in which cells are built."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from gpuwheel.sources.tree import remove_tree


@dataclass(frozen=True)
class Workspace:
    """One cell's folder."""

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
    """Below the cache, unless its path has characters that build scripts forget to quote."""
    if re.fullmatch(r"[\w/.+-]+", str(cache), re.ASCII):
        return cache / "work"
    return Path(tempfile.gettempdir()).resolve() / f"gpuwheel-work-{Path.home().name}"


@contextmanager
def run_folder(work: Path) -> Iterator[Path]:
    """A folder for this run alone. Those of runs that were killed go first: nobody holds their lock."""
    work.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(work / "lock"):
        for old in work.glob("run-*"):
            with suppress(Timeout, OSError), FileLock(old / "lock", timeout=0):
                remove_tree(old)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=work))
        held = FileLock(folder / "lock")
        held.acquire()
    try:
        yield folder
    finally:
        remove_tree(folder)
        held.release()
