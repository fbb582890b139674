"""This machine as a Host."""

import mmap
import os
import resource
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.host import MAX_LOGGED, Command, Result

_GRACE_SECONDS = 2
_WATCH_SECONDS = 0.1


class LocalHost:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[int] = set()
        self._cancelled = False

    def run(self, command: Command) -> Result:
        if command.attached:
            return self._wait(command, None, None, None)
        # Files, not pipes: nothing blocks on a full pipe, or on a daemon that inherited one.
        with ExitStack() as stack:
            stdin: IO[bytes]
            stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            if isinstance(command.stdin, Path):
                stdin = stack.enter_context(command.stdin.open("rb"))
            else:
                stdin.write(command.stdin)
                stdin.seek(0)
            if command.log:
                stdout = stack.enter_context(command.log.open("a+b"))
                stdout.write(os.fsencode(f"$ {shlex.join(map(str, command.argv))}\n"))
                stdout.flush()
            start = stdout.tell()
            ended = self._wait(command, stdin, stdout, stdout if command.log else stderr)
            stdout.seek(max(start, stdout.seek(0, os.SEEK_END) - MAX_LOGGED) if command.log else start)
            stderr.seek(0)
            return Result(ended.status, stdout.read(), stderr.read(), ended.cpu_seconds, ended.peak_memory)

    def _wait(
        self, command: Command, stdin: IO[bytes] | None, stdout: IO[bytes] | None, stderr: IO[bytes] | None
    ) -> Result:
        with self._lock:
            if self._cancelled:
                raise Cancelled
            try:
                process = subprocess.Popen(
                    command.argv,
                    cwd=command.cwd,
                    env=command.env,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=not command.attached,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise GpuwheelError(
                    f"cannot run {error.filename}: {error.strerror}",
                    "Check that it is installed, executable and on PATH.",
                ) from None
            self._running.add(process.pid)
        # If Ctrl-C ends this wait, the process stays listed for `cancel`.
        with _watched(process.pid, command.watch) as seen:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # the id stays ours until the watch is over
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        with self._lock:
            self._running.discard(process.pid)
            if self._cancelled:
                raise Cancelled
        # A child starts with its parent's peak, which hides a smaller one of its own.
        is_inherited = seen and usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Result(
            process.returncode,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            peak_memory=max(seen) if is_inherited else max([usage.ru_maxrss * 1024, *seen]),
        )

    def put(self, folder: Path, target: str) -> None:
        shutil.copytree(folder, target, dirs_exist_ok=True)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            leaders = set(self._running)
        asked: set[psutil.Process] = set()
        deadline = time.monotonic() + _GRACE_SECONDS
        while alive := _family(leaders, asked):
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    if time.monotonic() > deadline:
                        process.kill()
                    elif process not in asked:
                        process.terminate()
            asked |= alive
            time.sleep(0.02)


@contextmanager
def _watched(pid: int, watch: Callable[[int], bool] | None) -> Iterator[list[int]]:
    """Yields the memory use that was seen."""
    if watch is None:
        yield []
        return
    ended, seen = threading.Event(), [0]

    def poll() -> None:
        while not ended.wait(_WATCH_SECONDS):
            seen.append(_memory_of(pid))
            if not watch(seen[-1]):
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)

    watcher = threading.Thread(target=poll, daemon=True)
    watcher.start()
    try:
        yield seen
    finally:
        ended.set()
        watcher.join()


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


def _family(leaders: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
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
