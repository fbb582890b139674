"""Tracks and ends a command's processes on Windows.

Each command is in a job object, which also holds the processes whose parent has ended.
"""

import atexit
import ctypes
import errno
import os
import subprocess
import sys
import time
import weakref
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from ctypes import wintypes
from pathlib import Path
from typing import IO

import psutil

from gpuwheel.core.host import KILLED, Command, Result

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
_SUSPENDED = 0x4
_MAY_ASSIGN = 0x101  # This is PROCESS_SET_QUOTA with PROCESS_TERMINATE.
# These are values of JOBOBJECTINFOCLASS.
_ACCOUNTING = 1
_PROCESS_LIST = 3
_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_THIS_PROCESS = wintypes.HANDLE(-1)
_TICKS_PER_SECOND = 10_000_000
_SECONDS_TO_END = 5


class _Accounting(ctypes.Structure):
    _fields_ = (("ticks", ctypes.c_int64 * 4), ("counts", wintypes.DWORD * 4))


class _ProcessList(ctypes.Structure):
    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("ids", ctypes.c_size_t * 1024),
    )


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, as a 64-bit process lays it out."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("others", ctypes.c_uint64 * 15),
    )


def _set_run_limits(flags: int) -> None:
    limits = _Limits(flags=flags)
    _kernel.SetInformationJobObject(
        _RUN_JOB, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
    )


# gpuwheel is in this job, so all that it starts is too. It has the only handle, which Windows
# closes however gpuwheel ends. A normal exit spares what commands left running on purpose, such as
# MSVC's PDB server.
_RUN_JOB = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
_set_run_limits(_KILL_ON_JOB_CLOSE)
_kernel.AssignProcessToJobObject(_RUN_JOB, _THIS_PROCESS)


@atexit.register
def _spare_leftovers() -> None:
    _set_run_limits(0)


def end_leftovers() -> None:
    """Make gpuwheel's exit kill every process that its commands have left running."""
    atexit.unregister(_spare_leftovers)


def after_kill(command: Command) -> AbstractContextManager[None]:
    """Do nothing. No process outlives a killed gpuwheel here, so none could run `command`."""
    return nullcontext()


class ProcessTree:
    """A started command and its descendants. They share the console, so Ctrl-C reaches them."""

    def __init__(
        self,
        command: Command,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
        locks: Sequence[int],
    ) -> None:
        """Start the command. `locks` is ignored, since Windows does not let a child inherit one."""
        self._process = subprocess.Popen(
            [_locate(command), *command.argv[1:]],
            cwd=command.cwd,
            env=command.env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            creationflags=_SUSPENDED,  # It must start nothing before it is in the job.
        )
        self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        weakref.finalize(self, _kernel.CloseHandle, self._job)
        handle = wintypes.HANDLE(_kernel.OpenProcess(_MAY_ASSIGN, False, self._process.pid))
        _kernel.AssignProcessToJobObject(self._job, handle)
        _kernel.CloseHandle(handle)
        psutil.Process(self._process.pid).resume()

    def members(self) -> list[int]:
        """Return the ids of the processes that are still running."""
        found = _ProcessList()
        self._query(_PROCESS_LIST, found)
        return list(found.ids[: found.listed])

    def memory(self) -> int:
        """Return the resident memory of all the processes, in bytes."""
        total = 0
        for pid in self.members():
            with suppress(psutil.Error):
                total += psutil.Process(pid).memory_info().rss
        return total

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._job, KILLED)

    def wait(self) -> None:
        while self._process.returncode is None:  # Ctrl-C cannot end a wait that has no limit.
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.2)

    def result(self, memory_samples: Collection[int]) -> Result:
        """Return the result after `wait`. `memory_samples` are what `memory` said meanwhile."""
        used = _Accounting()
        self._query(_ACCOUNTING, used)
        seconds = sum(used.ticks[:2]) / _TICKS_PER_SECOND
        peak = max(memory_samples, default=0)
        return Result(self._process.returncode, cpu_seconds=seconds, peak_memory=peak)

    def _query(self, kind: int, answer: ctypes.Structure) -> None:
        _kernel.QueryInformationJobObject(
            self._job, kind, ctypes.byref(answer), ctypes.sizeof(answer), None
        )


def end_all(trees: Collection[ProcessTree]) -> None:
    """Kill the commands and their descendants, and wait, since they keep their files locked."""
    for tree in trees:
        tree.kill()
    deadline = time.monotonic() + _SECONDS_TO_END
    while any(tree.members() for tree in trees) and time.monotonic() < deadline:
        time.sleep(0.02)


def _locate(command: Command) -> Path:
    """Return the command's program. Windows would search gpuwheel's PATH and folder instead."""
    name = os.fspath(command.argv[0])
    env = os.environ if command.env is None else command.env
    folders = ["."]
    if Path(name).name == name:
        folders = [folder for folder in env.get("PATH", "").split(os.pathsep) if folder]
    suffixes = os.environ.get("PATHEXT", ".EXE;.BAT;.CMD").lower().split(os.pathsep)
    if Path(name).suffix.lower() in suffixes:
        suffixes = [""]
    for folder in folders:
        for suffix in suffixes:
            path = Path(command.cwd or "", folder, name + suffix)
            if os.path.isfile(path):  # noqa: PTH113 (it never raises)
                return path.absolute()
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
