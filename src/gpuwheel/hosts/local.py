"""Runs commands on this machine."""

import os
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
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

# These are the descriptors of the locks that this thread's commands inherit. See locks.py.
INHERITED_LOCKS: ContextVar[tuple[int, ...]] = ContextVar("inherited locks", default=())

_WATCH_SECONDS = 0.1


class LocalHost:
    """The machine that runs gpuwheel. Many threads can use one host, and `cancel` stops all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[ProcessTree] = set()
        self._cancelled = False

    def run(self, command: Command) -> Result:
        if not command.attached:
            return self._run_captured(command)
        stdout = sys.stderr.buffer if command.only_stderr else None
        return self._wait(command, None, stdout, None)

    def _run_captured(self, command: Command) -> Result:
        """Run a command with files as its streams.

        With pipes, a full one would block the command, and a daemon that inherits one would block
        gpuwheel.
        """
        with ExitStack() as stack:
            stdin = _open_stdin(command, stack)
            if command.log:
                log = stack.enter_context(command.log.open("a+b"))
                log.write(os.fsencode(f"$ {shlex.join(map(str, command.argv))}\n"))
                log.flush()
                start = log.tell()
                result = self._wait(command, stdin, log, log)
                end = log.seek(0, os.SEEK_END)
                log.seek(max(start, end - MAX_LOGGED))
                return replace(result, stdout=log.read())

            stdout = stack.enter_context(tempfile.TemporaryFile())
            stderr = stack.enter_context(tempfile.TemporaryFile())
            result = self._wait(command, stdin, stdout, stderr)
            stdout.seek(0)
            stderr.seek(0)
            return replace(result, stdout=stdout.read(), stderr=stderr.read())

    def _wait(
        self,
        command: Command,
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
    ) -> Result:
        """Start a command and wait for its end. A stream that is None is gpuwheel's own."""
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
            with _watched(process_tree, command.watch) as memory_samples:
                process_tree.wait()
        except KeyboardInterrupt:
            self.cancel()  # Do it now, while the caller still has its locks and folders.
            raise
        result = process_tree.result(memory_samples)
        with self._lock:
            self._running.discard(process_tree)
            if self._cancelled:
                raise Cancelled
        return result

    def put(self, folder: Path, target: str) -> None:
        shutil.copytree(folder, target, dirs_exist_ok=True)

    def cancel(self) -> None:
        """End all running commands, and start no more.

        No `run` returns before the last process is gone, since its caller may then free a lock.
        """
        with self._lock:
            self._cancelled = True
            end_all(self._running)


def _open_stdin(command: Command, stack: ExitStack) -> IO[bytes]:
    if isinstance(command.stdin, Path):
        return stack.enter_context(command.stdin.open("rb"))
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
    file.write(command.stdin)
    file.seek(0)
    return file


@contextmanager
def _watched(process_tree: ProcessTree, watch: Callable[[int], bool] | None) -> Iterator[list[int]]:
    """Tell `watch` the command's memory use during the block, and kill it if `watch` says False.

    The list that this yields collects the measurements.
    """
    if watch is None:
        yield []
        return
    ended = threading.Event()
    memory_samples = [0]

    def poll() -> None:
        while not ended.wait(_WATCH_SECONDS):
            memory = process_tree.memory()
            memory_samples.append(memory)
            if not watch(memory):
                process_tree.kill()

    watcher = threading.Thread(target=poll, daemon=True)
    watcher.start()
    try:
        yield memory_samples
    finally:
        ended.set()
        watcher.join()
