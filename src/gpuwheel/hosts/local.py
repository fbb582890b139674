"""This machine as a Host."""

import os
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.host import MAX_LOGGED, Command, Result

if sys.platform == "win32":
    from gpuwheel.hosts.windows import ProcessTree, after_kill, end_all, end_leftovers
else:
    from gpuwheel.hosts.keeper_client import after_kill, end_leftovers
    from gpuwheel.hosts.posix import ProcessTree, end_all

__all__ = ["INHERITED_LOCKS", "LocalHost", "after_kill", "end_leftovers"]

# The descriptors of the locks that this thread's commands inherit. See locks.py.
INHERITED_LOCKS: ContextVar[tuple[int, ...]] = ContextVar("inherited locks", default=())

_WATCH_SECONDS = 0.1


class LocalHost:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[ProcessTree] = set()
        self._cancelled = False

    def run(self, command: Command) -> Result:
        if command.attached:
            return self._wait(
                command, None, sys.stderr.buffer if command.only_stderr else None, None
            )
        # Files, not pipes: nothing blocks on a full pipe, or on a daemon that inherited one.
        with ExitStack() as stack:
            stdin: IO[bytes]
            stdout: IO[bytes]
            stdin, stdout, stderr = (
                stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)
            )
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
            stdout.seek(
                max(start, stdout.seek(0, os.SEEK_END) - MAX_LOGGED) if command.log else start
            )
            stderr.seek(0)
            return Result(
                ended.status, stdout.read(), stderr.read(), ended.cpu_seconds, ended.peak_memory
            )

    def _wait(
        self,
        command: Command,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
    ) -> Result:
        with self._lock:
            if self._cancelled:
                raise Cancelled
            try:
                process_tree = ProcessTree(command, stdin, stdout, stderr, INHERITED_LOCKS.get())
            except (FileNotFoundError, PermissionError) as error:
                raise GpuwheelError(
                    f"cannot run {error.filename or command.argv[0]}: {error.strerror}",
                    "Check that it is installed, executable and on PATH.",
                ) from None
            self._running.add(process_tree)
        try:
            with _watched(process_tree, command.watch) as seen:
                process_tree.wait()
        except KeyboardInterrupt:
            self.cancel()  # now, while the caller still has its locks and folders
            raise
        result = process_tree.result(seen)
        with self._lock:
            self._running.discard(process_tree)
            if self._cancelled:
                raise Cancelled
        return result

    def put(self, folder: Path, target: str) -> None:
        shutil.copytree(folder, target, dirs_exist_ok=True)

    def cancel(self) -> None:
        """No `run` returns before the last process is gone, since its caller may then free a lock."""
        with self._lock:
            self._cancelled = True
            end_all(self._running)


@contextmanager
def _watched(process_tree: ProcessTree, watch: Callable[[int], bool] | None) -> Iterator[list[int]]:
    """Yields the memory use that was seen."""
    if watch is None:
        yield []
        return
    ended, seen = threading.Event(), [0]

    def poll() -> None:
        while not ended.wait(_WATCH_SECONDS):
            seen.append(process_tree.memory())
            if not watch(seen[-1]):
                process_tree.kill()

    watcher = threading.Thread(target=poll, daemon=True)
    watcher.start()
    try:
        yield seen
    finally:
        ended.set()
        watcher.join()
