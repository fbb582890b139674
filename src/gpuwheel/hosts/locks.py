"""File locks that keep the runs on one machine from disturbing each other."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from gpuwheel.hosts.local import INHERITED_LOCKS

# Windows needs no lock for `hold`, since it refuses to delete a file that is open.
if sys.platform != "win32":
    import fcntl

_held: dict[Path, BinaryIO] = {}
_changing_held = threading.Lock()


@atexit.register
def _release_all() -> None:
    for file in list(_held.values()):
        file.close()


@contextmanager
def lock_with_commands(path: Path) -> Iterator[None]:
    """Take a lock that this thread's commands inherit, so that killing gpuwheel does not free it.

    Leaving the block frees it for all of them.
    """
    descriptors: list[int] = []
    with FileLock(path, on_acquired=descriptors.append):
        token = INHERITED_LOCKS.set((*INHERITED_LOCKS.get(), *descriptors))
        try:
            yield
        finally:
            INHERITED_LOCKS.reset(token)


def hold(path: Path) -> bool:
    """Protect `path` from `delete_unless_held` in other processes. Return whether it exists."""
    with _changing_held:
        try:
            file = path.open("rb")
        except OSError:
            return False
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_SH)
        if not os.fstat(file.fileno()).st_nlink:  # It was deleted before the lock was taken.
            file.close()
            return False
        _release(path)
        _held[path] = file
        return True


def delete_unless_held(path: Path) -> bool:
    """Delete `path` unless another process holds it, and return whether it was deleted.

    This process's own hold ends in either case.
    """
    with _changing_held:
        _release(path)
        try:
            if sys.platform == "win32":
                path.unlink()
            else:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
        except (BlockingIOError, PermissionError, FileNotFoundError):
            return False
        return True


def _release(path: Path) -> None:
    if path in _held:
        _held.pop(path).close()
