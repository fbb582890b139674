"""The keeper: the process that starts gpuwheel's commands, and ends them if gpuwheel is killed.

It is a subreaper, so the kernel makes it the parent of every descendant that loses its own. No
daemon gets away, whatever it does to its session or its variables. The keeper signals only its own
children, whose ids cannot pass to another process before it has reaped them.

Usage: python -IS keeper.py, with a socket to gpuwheel as stdin. A message there is one byte. Most
bring a socket of their own, the line, on which a request follows. keeper_client.py sends them.
"""

import ctypes
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

assert sys.platform != "win32"

START = b"s"  # brings a line, three standard streams and any locks; any byte on the line kills
AFTER_KILL = b"a"  # brings a line; any byte on the line withdraws the request
LEAVE = b"l"  # gpuwheel is ending in good order

_PR_SET_CHILD_SUBREAPER = 36
_MOST_DESCRIPTORS = 64


class Keeper:
    def __init__(self, control: socket.socket, wakeup: socket.socket) -> None:
        self._control = control
        self._wakeup = wakeup  # gets a byte for each signal
        self._running: dict[int, tuple[subprocess.Popen[bytes], socket.socket, list[int]]] = {}
        self._after_kill: dict[socket.socket, dict[str, Any]] = {}
        self._listened: dict[socket.socket, int | None] = {}  # each line, with its command's id

    def serve(self) -> bool:
        """Answer gpuwheel until it ends. Returns whether it ended in good order."""
        while True:
            poll = select.poll()
            for each in (self._control, self._wakeup, *self._listened):
                poll.register(each, select.POLLIN)
            ready = {descriptor for descriptor, _ in poll.poll()}
            for line in [line for line in self._listened if line.fileno() in ready]:
                self._hear(line)
            if self._wakeup.fileno() in ready:
                self._wakeup.recv(4096)
                self._reap()
            if self._control.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(self._control, 1, _MOST_DESCRIPTORS)
                if message not in (START, AFTER_KILL):
                    return message == LEAVE and not self._running
                self._accept(message, descriptors)

    def _accept(self, message: bytes, descriptors: list[int]) -> None:
        line = socket.socket(fileno=descriptors[0])
        streams, locks = descriptors[1:4], descriptors[4:]
        try:
            request = receive(line)
            if message == START:
                process = _start(request, streams, locks)
                self._running[process.pid] = process, line, locks
                self._listened[line] = process.pid
                send(line, process.pid)
            else:
                self._after_kill[line] = request
                self._listened[line] = None
                send(line, None)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            send(line, error)
            line.close()
            _close(locks)
        finally:
            _close(streams)

    def _hear(self, line: socket.socket) -> None:
        pid = self._listened.pop(line)
        said = b""
        with suppress(ConnectionError):
            said = line.recv(1)
        if said and pid:
            _kill_group(pid)
        elif said:
            del self._after_kill[line]
            line.close()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._running:
                    process, line, locks = self._running.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    seconds = usage.ru_utime + usage.ru_stime
                    _close(locks)
                    send(line, (process.returncode, seconds, usage.ru_maxrss * 1024))
                    self._listened.pop(line, None)
                    line.close()

    def end_everything(self) -> None:
        """Kill its children, and then those that it inherits from them, until none is left."""
        locks = [lock for _, _, own in self._running.values() for lock in own]
        for pid in self._running:
            _kill_group(pid)
        while _kill_children():
            time.sleep(0.002)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        _close(locks)
        for request in self._after_kill.values():
            with suppress(OSError):
                _start_unattended(request)


def send(line: socket.socket, value: object) -> None:
    """If the other end is gone, that shows when the line is next read."""
    with suppress(ConnectionError):
        data = pickle.dumps(value)
        line.sendall(len(data).to_bytes(4) + data)


def receive(line: socket.socket) -> Any:
    """Read one value and no more. Raises EOFError if the other end is gone."""
    size = int.from_bytes(_read(line, 4))
    return pickle.loads(_read(line, size))


def _read(line: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        part = b""
        with suppress(ConnectionError):
            part = line.recv(size - len(data))
        if not part:
            raise EOFError
        data += part
    return data


def _start(
    request: dict[str, Any], streams: list[int], locks: list[int]
) -> subprocess.Popen[bytes]:
    with suppress(OSError):  # gpuwheel may be in a folder that it could not enter again
        os.chdir(request["here"])
    return subprocess.Popen(
        request["argv"],
        cwd=request["cwd"],
        env=request["env"],
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        pass_fds=locks,
        start_new_session=not request["attached"],
        process_group=request["group"],
    )


def _start_unattended(request: dict[str, Any]) -> None:
    process = subprocess.Popen(
        request["argv"],
        env=request["env"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(request["stdin"])


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # an attached command leads no group
        os.killpg(pid, signal.SIGKILL)


def _kill_children() -> bool:
    """Returns whether there was one. Those that sudo has given to another user are out of reach."""
    found = False
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ChildProcessError, PermissionError):
            os.waitid(
                os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
            )  # refuses all but a child
            os.kill(pid, signal.SIGKILL)
            found = True
    return found


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _do_nothing(*_: object) -> None:
    """A signal with this handler is harmless here. Unlike SIG_IGN, commands do not inherit it."""


def main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(stop) is not signal.SIG_IGN:
            signal.signal(stop, _do_nothing)
    wakeup, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, _do_nothing)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    keeper = Keeper(socket.socket(fileno=0), wakeup)
    is_in_order = False
    try:
        is_in_order = keeper.serve()
    finally:
        if not is_in_order:
            keeper.end_everything()
    os._exit(0)  # gpuwheel waits for this, and there is nothing to tidy


if __name__ == "__main__":
    main()
