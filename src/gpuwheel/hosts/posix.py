"""A command's processes on Linux: a session."""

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
        with open(os.devnull, "r+b") as null:  # noqa: PTH123 (for a stream that was closed at the start)
            streams = [
                (stdin or sys.__stdin__ or null).fileno(),
                (stdout or sys.__stdout__ or null).fileno(),
                (stderr or sys.__stderr__ or null).fileno(),
            ]
            self._line = keeper_client.start(command, streams, locks)
        weakref.finalize(self, self._line.close)
        try:
            answer = keeper.receive(self._line)
        except EOFError:
            raise self._keeper_lost() from None
        if isinstance(answer, Exception):
            raise answer
        self.pid: int = answer

    def memory(self) -> int:
        return _memory_of(self.pid)

    def kill(self) -> None:
        with suppress(ConnectionError):
            self._line.sendall(b"x")

    def has_ended(self) -> bool:
        """Whether the command itself is gone, after which its id may be another process's."""
        poll = select.poll()
        poll.register(self._line, select.POLLIN)
        return bool(poll.poll(0))

    def wait(self) -> None:
        try:
            self._status, self._seconds, self._peak = keeper.receive(self._line)
        except EOFError:
            _end_sessions({self.pid})
            raise self._keeper_lost() from None

    def result(self, seen: Collection[int]) -> Result:
        """`seen` is what `memory` said while it ran."""
        return Result(self._status, cpu_seconds=self._seconds, peak_memory=max([self._peak, *seen]))

    def _keeper_lost(self) -> GpuwheelError:
        return GpuwheelError(f"the process through which gpuwheel runs {self._program} was killed")


def end_all(families: Collection[ProcessTree]) -> None:
    _end_sessions({family.pid for family in families if not family.has_ended()})


def _end_sessions(leaders: set[int]) -> None:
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
    """The resident memory of a process and its descendants. psutil would read every process to find them."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    children = []
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return pages * mmap.PAGESIZE + sum(_memory_of(int(child)) for child in children)


def _members(leaders: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
    """The live processes that `leaders` started. A process group is not enough: ninja makes its own."""
    found = set(known)
    for process in psutil.process_iter() if leaders else ():
        with suppress(psutil.Error, OSError):
            if process.pid in leaders:
                found.update((process, *process.children(recursive=True)))
            elif os.getsid(process.pid) in leaders:
                found.add(process)
    return set(filter(_is_alive, found))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
