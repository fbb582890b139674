"""A command's processes on Windows: a job object, which also keeps those whose parent has ended."""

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
_MAY_ASSIGN = 0x101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE
_ACCOUNTING, _PROCESS_LIST, _EXTENDED_LIMITS = 1, 3, 9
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


def _limit_run(flags: int) -> None:
    limits = _Limits(flags=flags)
    _kernel.SetInformationJobObject(
        _RUN_JOB, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
    )


# gpuwheel is in this job, so all that it starts is too. It has the only handle, which Windows closes
# however it ends. An ordinary end spares what commands left on purpose, such as MSVC's PDB server.
_RUN_JOB = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
_limit_run(_KILL_ON_JOB_CLOSE)
_kernel.AssignProcessToJobObject(_RUN_JOB, _THIS_PROCESS)


@atexit.register
def _spare_leftovers() -> None:
    _limit_run(0)


def end_leftovers() -> None:
    """Have all that commands have left running killed as gpuwheel ends."""
    atexit.unregister(_spare_leftovers)


def after_kill(command: Command) -> AbstractContextManager[None]:
    """No process outlives a killed gpuwheel here, so none could run `command`."""
    return nullcontext()


class ProcessTree:
    """A started command, and all that it starts. It shares the console, so Ctrl-C reaches it too."""

    def __init__(
        self,
        command: Command,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
        locks: Sequence[int],
    ) -> None:
        """Windows does not let a child inherit `locks`."""
        self._process = subprocess.Popen(
            [_locate(command), *command.argv[1:]],
            cwd=command.cwd,
            env=command.env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            creationflags=_SUSPENDED,  # so that it starts nothing before it is in the job
        )
        self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        weakref.finalize(self, _kernel.CloseHandle, self._job)
        handle = wintypes.HANDLE(_kernel.OpenProcess(_MAY_ASSIGN, False, self._process.pid))
        _kernel.AssignProcessToJobObject(self._job, handle)
        _kernel.CloseHandle(handle)
        psutil.Process(self._process.pid).resume()

    def members(self) -> list[int]:
        self._ask(_PROCESS_LIST, found := _ProcessList())
        return list(found.ids[: found.listed])

    def memory(self) -> int:
        total = 0
        for pid in self.members():
            with suppress(psutil.Error):
                total += psutil.Process(pid).memory_info().rss
        return total

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._job, KILLED)

    def wait(self) -> None:
        while self._process.returncode is None:  # Ctrl-C cannot end a wait that has no limit
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.2)

    def result(self, seen: Collection[int]) -> Result:
        """`seen` is what `memory` said while it ran."""
        self._ask(_ACCOUNTING, used := _Accounting())
        seconds = sum(used.ticks[:2]) / _TICKS_PER_SECOND
        return Result(
            self._process.returncode, cpu_seconds=seconds, peak_memory=max(seen, default=0)
        )

    def _ask(self, kind: int, answer: ctypes.Structure) -> None:
        _kernel.QueryInformationJobObject(
            self._job, kind, ctypes.byref(answer), ctypes.sizeof(answer), None
        )


def end_all(families: Collection[ProcessTree]) -> None:
    for family in families:
        family.kill()
    deadline = (
        time.monotonic() + _SECONDS_TO_END
    )  # until they are gone, their files cannot be removed
    while any(family.members() for family in families) and time.monotonic() < deadline:
        time.sleep(0.02)


def _locate(command: Command) -> Path:
    """Windows itself would look on gpuwheel's PATH and in gpuwheel's folder, not in the command's."""
    name, env = os.fspath(command.argv[0]), os.environ if command.env is None else command.env
    folders = env.get("PATH", "").split(os.pathsep) if Path(name).name == name else ["."]
    suffixes = os.environ.get("PATHEXT", ".EXE;.BAT;.CMD").lower().split(os.pathsep)
    names = (
        [name] if Path(name).suffix.lower() in suffixes else [name + suffix for suffix in suffixes]
    )
    for path in (
        Path(command.cwd or "", folder, each) for folder in folders if folder for each in names
    ):
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            return path.absolute()
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
