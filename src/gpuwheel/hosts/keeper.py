"""The keeper: the process that starts gpuwheel's commands, and ends them if gpuwheel is killed.

It is a subreaper, so the kernel makes it the parent of every descendant that loses its own. No
daemon gets away, whatever it does to its session or its variables. The keeper signals only its own
children, whose ids cannot pass to another process before it has reaped them.

Usage: python -IS keeper.py, with a socket to gpuwheel as stdin. A message there is one byte. Most
messages bring a socket of their own, the channel, on which a request follows. Requests and answers
are plain data in `marshal` format, with all arguments, paths and variables as bytes.
keeper_client.py is the other side.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

assert sys.platform != "win32"

# Start a command. This brings a channel, three standard streams and any locks. The keeper answers
# with the process id or an error, and later with the result. Any byte on the channel kills it.
START = b"s"
# Run a command if gpuwheel is killed. This brings a channel, on which any byte withdraws it.
AFTER_KILL = b"a"
# gpuwheel is exiting normally.
LEAVE = b"l"

_PR_SET_CHILD_SUBREAPER = 36
_MAX_DESCRIPTORS = 64


class Keeper:
    """The event loop, with the commands that are running and those that wait for a kill."""

    def __init__(self, control: socket.socket, wakeup: socket.socket) -> None:
        self._control = control
        self._wakeup = wakeup  # This gets a byte for each signal.
        # Each running command's process, channel and locks are kept under its process id.
        self._running: dict[int, tuple[subprocess.Popen[bytes], socket.socket, list[int]]] = {}
        self._after_kill: dict[socket.socket, dict[str, Any]] = {}
        # These are the channels to listen to, each with its command's id if that is running.
        self._channels: dict[socket.socket, int | None] = {}

    def serve(self) -> bool:
        """Answer gpuwheel until it ends, and return whether it exited normally."""
        while True:
            poll = select.poll()
            for connection in (self._control, self._wakeup, *self._channels):
                poll.register(connection, select.POLLIN)
            ready = {descriptor for descriptor, _ in poll.poll()}
            for channel in list(self._channels):
                if channel.fileno() in ready:
                    self._read_channel(channel)
            if self._wakeup.fileno() in ready:
                self._wakeup.recv(4096)
                self._reap()
            if self._control.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(self._control, 1, _MAX_DESCRIPTORS)
                if message not in (START, AFTER_KILL):
                    return message == LEAVE and not self._running
                self._accept(message, descriptors)

    def _accept(self, message: bytes, descriptors: list[int]) -> None:
        """Read the request that follows a message, carry it out, and answer it."""
        channel = socket.socket(fileno=descriptors[0])
        streams = descriptors[1:4]
        locks = descriptors[4:]
        try:
            request = receive(channel)
            if message == START:
                process = _start(request, streams, locks)
                self._running[process.pid] = process, channel, locks
                self._channels[channel] = process.pid
                send(channel, {"pid": process.pid})
            else:
                self._after_kill[channel] = request
                self._channels[channel] = None
                send(channel, {})
        except (EOFError, OSError, ValueError) as error:
            send(channel, _describe_error(error))
            channel.close()
            _close(locks)
        finally:
            _close(streams)

    def _read_channel(self, channel: socket.socket) -> None:
        """Kill the channel's command or withdraw its request, unless the channel only closed."""
        pid = self._channels.pop(channel)
        received = b""
        with suppress(ConnectionError):
            received = channel.recv(1)
        if not received:
            return
        if pid:
            _kill_group(pid)
        else:
            del self._after_kill[channel]
            channel.close()

    def _reap(self) -> None:
        """Collect all children that have ended, and send gpuwheel the results of its commands."""
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    return
                if pid in self._running:
                    process, channel, locks = self._running.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    seconds = usage.ru_utime + usage.ru_stime
                    _close(locks)
                    send(channel, (process.returncode, seconds, usage.ru_maxrss * 1024))
                    self._channels.pop(channel, None)
                    channel.close()

    def end_everything(self) -> None:
        """Kill all descendants, and only then free their locks and run the AFTER_KILL commands."""
        for pid in self._running:
            _kill_group(pid)
        # Each round kills the orphans that the keeper inherited from the round before.
        while _kill_children():
            time.sleep(0.002)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        for _, _, locks in self._running.values():
            _close(locks)
        for request in self._after_kill.values():
            with suppress(OSError):
                _start_unattended(request)


def _describe_error(error: Exception) -> dict[str, Any]:
    """Return an answer from which keeper_client.py can raise the error again."""
    if isinstance(error, OSError):
        return {"errno": error.errno, "message": error.strerror, "filename": error.filename}
    return {"message": str(error)}


def send(channel: socket.socket, value: Any) -> None:
    """Send one value. If the other end is gone, that shows when the channel is next read."""
    with suppress(ConnectionError):
        data = marshal.dumps(value)
        channel.sendall(len(data).to_bytes(4) + data)


def receive(channel: socket.socket) -> Any:
    """Read one value and no more. Raise EOFError if the other end is gone."""
    size = int.from_bytes(_read(channel, 4))
    return marshal.loads(_read(channel, size))


def _read(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        part = b""
        with suppress(ConnectionError):
            part = channel.recv(size - len(data))
        if not part:
            raise EOFError
        data += part
    return data


def _start(
    request: dict[str, Any], streams: list[int], locks: list[int]
) -> subprocess.Popen[bytes]:
    with suppress(OSError):  # gpuwheel may be in a folder that it could not enter again.
        os.chdir(request["gpuwheel_cwd"])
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
    with suppress(ProcessLookupError, PermissionError):  # An attached command leads no group.
        os.killpg(pid, signal.SIGKILL)


def _kill_children() -> bool:
    """Kill the keeper's children, and return whether there was one.

    Those that sudo has given to another user are out of reach.
    """
    found = False
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ChildProcessError, PermissionError):
            # This raises ChildProcessError unless the process is a child.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            os.kill(pid, signal.SIGKILL)
            found = True
    return found


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _do_nothing(*_: object) -> None:
    """Ignore a signal. Commands would inherit SIG_IGN, but they do not inherit a handler."""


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
    exited_normally = False
    try:
        exited_normally = keeper.serve()
    finally:
        if not exited_normally:
            keeper.end_everything()
    os._exit(0)  # gpuwheel is waiting, and there is nothing to clean up.


if __name__ == "__main__":
    main()
