"""Locks that stay taken for as long as the commands that were started under them run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from gpuwheel.hosts.local import INHERITED_LOCKS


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
