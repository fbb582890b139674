"""gpuwheel's side of the keeper (keeper.py), which starts with the first command."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from gpuwheel.core.host import Command
from gpuwheel.hosts import keeper

assert sys.platform != "win32"

_SECONDS_TO_END = 5


class _Connection:
    """The control socket to the keeper. It starts a keeper when none is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keeper: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def ask(
        self, message: bytes, request: object, descriptors: Sequence[int] = ()
    ) -> socket.socket:
        """Send a request, and return the channel on which it is answered."""
        channel, far_end = socket.socketpair()
        try:
            # If the keeper is gone, that shows when the channel is read.
            with far_end, self._lock, suppress(ConnectionError):
                if not self._keeper or self._keeper[0].poll() is not None:
                    self._keeper = _start_keeper()
                _, control = self._keeper
                socket.send_fds(control, [message], [far_end.fileno(), *descriptors])
            keeper.send(channel, request)
        except BaseException:
            channel.close()  # Otherwise the keeper would wait for the rest of the request.
            raise
        return channel

    def close(self, *, spare_leftovers: bool) -> None:
        """End the keeper, which kills the processes that are left unless told to spare them."""
        with self._lock:
            if not self._keeper:
                return
            process, control = self._keeper
            self._keeper = None
        with control, suppress(ConnectionError):
            if spare_leftovers:
                control.sendall(keeper.LEAVE)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)


def _start_keeper() -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Start a keeper, and return it with its control socket.

    It has its own process group, so that it outlives a kill of gpuwheel's. It stays in gpuwheel's
    session, so that attached commands have the terminal.
    """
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
    """Return gpuwheel's process group, or None if that is outside this PID namespace.

    Such a group can be inherited but not joined.
    """
    return os.getpgrp() or None


_CONNECTION = _Connection()
# A normal exit spares what commands left running on purpose, such as git's credential cache.
atexit.register(_CONNECTION.close, spare_leftovers=True)


def start(command: Command, streams: Sequence[int], locks: Sequence[int]) -> socket.socket:
    """Ask the keeper to start a command, and return the channel on which it answers.

    Call `receive_pid` on it first. When the command ends, the channel gives its status, CPU seconds
    and peak memory.
    """
    gpuwheel_cwd = b"/"
    with suppress(FileNotFoundError):
        gpuwheel_cwd = os.getcwdb()  # noqa: PTH109 (the keeper takes bytes)
    request = {
        "argv": [os.fsencode(word) for word in command.argv],
        "gpuwheel_cwd": gpuwheel_cwd,
        "cwd": os.fsencode(command.cwd) if command.cwd else None,
        "env": _encode_variables(command.env),
        "attached": command.attached,
        # Only the terminal's foreground group may read from it, and only that gets Ctrl-C.
        "group": _own_group() if command.attached else None,
    }
    return _CONNECTION.ask(keeper.START, request, [*streams, *locks])


def receive_pid(channel: socket.socket) -> int:
    """Return the id of the started process, or raise the error that kept it from starting."""
    answer = keeper.receive(channel)
    if "pid" in answer:
        return int(answer["pid"])
    if "errno" not in answer:
        raise ValueError(answer["message"])
    filename = answer["filename"]
    if filename is not None:
        filename = os.fsdecode(filename)
    # OSError picks its subclass, such as FileNotFoundError, by the number.
    raise OSError(answer["errno"], answer["message"], filename)


def _encode_variables(env: Mapping[str, str] | None) -> dict[bytes, bytes]:
    """Return the variables as bytes. None stands for gpuwheel's own."""
    if env is None:
        return dict(os.environb)
    return {os.fsencode(name): os.fsencode(value) for name, value in env.items()}


@contextmanager
def after_kill(command: Command) -> Iterator[None]:
    """Have `command` run if gpuwheel is killed in the block, to end what runs somewhere else."""
    request = {
        "argv": [os.fsencode(word) for word in command.argv],
        "env": dict(os.environb),
        "stdin": command.stdin,
    }
    with _CONNECTION.ask(keeper.AFTER_KILL, request) as channel:
        with suppress(EOFError):
            keeper.receive(channel)
        try:
            yield
        finally:
            with suppress(ConnectionError):
                channel.sendall(b"x")


def end_leftovers() -> None:
    """Kill all that commands have left running, such as a hook's daemon."""
    _CONNECTION.close(spare_leftovers=False)
