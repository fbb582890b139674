"""A command's processes on Linux: a session."""

import mmap
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from gpuwheel.core.host import Command, Result

assert sys.platform != "win32"

_GRACE_SECONDS = 2


class Family:
    """A started command, and all that it starts."""

    def __init__(
        self, command: Command, stdin: IO[bytes] | None, stdout: IO[bytes] | None, stderr: IO[bytes] | None
    ) -> None:
        self._process = subprocess.Popen(
            command.argv,
            cwd=command.cwd,
            env=command.env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=not command.attached,
        )
        self.pid = self._process.pid

    def memory(self) -> int:
        return _memory_of(self.pid)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)  # the id stays ours until `result`

    def result(self, seen: Collection[int]) -> Result:
        """`seen` is what `memory` said while it ran."""
        _, status, usage = os.wait4(self.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        # A child starts with its parent's peak, which hides a smaller one of its own.
        is_inherited = seen and usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Result(
            self._process.returncode,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            peak_memory=max(seen) if is_inherited else max([usage.ru_maxrss * 1024, *seen]),
        )


def end_all(families: Collection[Family]) -> None:
    leaders = {family.pid for family in families}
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
