"""gpuwheel's side of the keeper (keeper.py), which starts with the first command."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gpuwheel.core.host import Command
from gpuwheel.hosts import keeper

assert sys.platform != "win32"

_SECONDS_TO_END = 5


class _Link:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keeper: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def ask(
        self, message: bytes, request: object, descriptors: Sequence[int] = ()
    ) -> socket.socket:
        """Send a request, and return the line on which it is answered."""
        line, far_end = socket.socketpair()
        try:
            with far_end, self._lock, suppress(ConnectionError):  # that shows on the line
                if not self._keeper or self._keeper[0].poll() is not None:
                    self._keeper = _start_keeper()
                socket.send_fds(self._keeper[1], [message], [far_end.fileno(), *descriptors])
            keeper.send(line, request)
        except BaseException:
            line.close()  # or the keeper would wait for the rest
            raise
        return line

    def close(self, *, in_good_order: bool) -> None:
        with self._lock:
            if not self._keeper:
                return
            process, control = self._keeper
            self._keeper = None
        with control, suppress(ConnectionError):
            if in_good_order:
                control.sendall(keeper.LEAVE)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)


def _start_keeper() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Its own process group outlives a kill of gpuwheel's. It shares the session for its terminal."""
    control, far_end = socket.socketpair()
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-IS", keeper.__file__],
            stdin=far_end.fileno(),
            stdout=subprocess.DEVNULL,
            process_group=None if _own_group() is None else 0,
        )
    return process, control


def _own_group() -> int | None:
    """None for a group from outside this PID namespace, which can be inherited but not joined."""
    return os.getpgrp() or None


_LINK = _Link()
# An ordinary end spares what finished commands left on purpose, such as git's credential cache.
atexit.register(_LINK.close, in_good_order=True)


def start(command: Command, streams: Sequence[int], locks: Sequence[int]) -> socket.socket:
    """The line gives the process id or an error, and later the status, CPU seconds and peak memory."""
    here = "/"
    with suppress(FileNotFoundError):
        here = os.getcwd()  # noqa: PTH109 (the keeper does not import pathlib)
    request = {
        "argv": [os.fspath(word) for word in command.argv],
        "here": here,
        "cwd": command.cwd and os.fspath(command.cwd),
        "env": dict(os.environ if command.env is None else command.env),
        "attached": command.attached,
        # Only the terminal's foreground group may read from it, and only that gets Ctrl-C.
        "group": _own_group() if command.attached else None,
    }
    return _LINK.ask(keeper.START, request, [*streams, *locks])


@contextmanager
def after_kill(command: Command) -> Iterator[None]:
    """If gpuwheel is killed within the block, `command` runs, to end what is not on this machine."""
    request = {
        "argv": [os.fspath(word) for word in command.argv],
        "env": dict(os.environ),
        "stdin": command.stdin,
    }
    with _LINK.ask(keeper.AFTER_KILL, request) as line:
        with suppress(EOFError):
            keeper.receive(line)
        try:
            yield
        finally:
            with suppress(ConnectionError):
                line.sendall(b"x")


def end_leftovers() -> None:
    """Kill all that commands have left running, such as a hook's daemon."""
    _LINK.close(in_good_order=False)
