"""Tracks and ends a command's processes on Linux, where they form a session."""

import mmap
import os
import select
import sys
import time
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, Result
from gpuwheel.hosts import keeper, keeper_client

assert sys.platform != "win32"

_GRACE_SECONDS = 2


class ProcessTree:
    """A started command, and all that it starts. The keeper is its parent."""

    def __init__(
        self,
        command: Command,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
        locks: Sequence[int],
    ) -> None:
        self._program = command.argv[0]
        # The null device replaces a stream that was already closed when gpuwheel started.
        with Path(os.devnull).open("r+b") as null:
            streams = [
                (stdin or sys.__stdin__ or null).fileno(),
                (stdout or sys.__stdout__ or null).fileno(),
                (stderr or sys.__stderr__ or null).fileno(),
            ]
            self._channel = keeper_client.start(command, streams, locks)
        weakref.finalize(self, self._channel.close)
        try:
            self.pid = keeper_client.receive_pid(self._channel)
        except EOFError:
            raise self._keeper_lost() from None

    def memory(self) -> int:
        """Return the resident memory of all the processes, in bytes."""
        return _memory_of(self.pid)

    def kill(self) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(b"x")

    def has_ended(self) -> bool:
        """Whether the command itself is gone, after which its id may be another process's."""
        poll = select.poll()
        poll.register(self._channel, select.POLLIN)
        return bool(poll.poll(0))

    def wait(self) -> None:
        try:
            self._status, self._seconds, self._peak = keeper.receive(self._channel)
        except EOFError:
            _end_sessions({self.pid})
            raise self._keeper_lost() from None

    def result(self, memory_samples: Collection[int]) -> Result:
        """Return the result after `wait`. `memory_samples` are what `memory` said meanwhile."""
        peak = max([self._peak, *memory_samples])
        return Result(self._status, cpu_seconds=self._seconds, peak_memory=peak)

    def _keeper_lost(self) -> GpuwheelError:
        return GpuwheelError(f"the process through which gpuwheel runs {self._program} was killed")


def end_all(trees: Collection[ProcessTree]) -> None:
    """End the commands and their descendants, and return when all are gone."""
    _end_sessions({tree.pid for tree in trees if not tree.has_ended()})


def _end_sessions(leaders: set[int]) -> None:
    """Ask each process to end with SIGTERM, and kill those that are left after a grace period."""
    asked: set[psutil.Process] = set()
    deadline = time.monotonic() + _GRACE_SECONDS
    while alive := _members(leaders, asked):
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= alive
        time.sleep(0.02)


def _memory_of(pid: int) -> int:
    """Return the resident memory of a process and its descendants.

    This reads /proc itself, since psutil would read every process to find the descendants.
    """
    try:
        pages = int(_words_of(f"/proc/{pid}/statm")[1])
    except OSError:
        return 0
    children = []
    with suppress(OSError):
        children = _words_of(f"/proc/{pid}/task/{pid}/children")
    return pages * mmap.PAGESIZE + sum(_memory_of(int(child)) for child in children)


def _words_of(path: str) -> list[bytes]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib would triple the time)
        return file.readall().split()


def _members(leaders: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
    """Return the live processes among `known` and among those that `leaders` started.

    They are found by session and by parent. A process group is not enough: ninja makes its own.
    """
    if not leaders:
        return set()
    found = set(known)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid in leaders:
                found.update((process, *process.children(recursive=True)))
            elif os.getsid(process.pid) in leaders:
                found.add(process)
    return {process for process in found if _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
