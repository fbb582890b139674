"""The Host protocol, through which every subprocess goes, and the values that cross it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Protocol

from gpuwheel.core.errors import CommandError

MAX_LOGGED = 64 << 20
KILLED = 137  # as a shell reports SIGKILL


@dataclass(frozen=True)
class Command:
    """A program to run on a host."""

    argv: Sequence[str | Path]
    cwd: PurePath | None = None
    env: Mapping[str, str] | None = None  # None means the host's own variables
    stdin: bytes | Path = b""
    # Both output streams are appended to this file, and the result has their last MAX_LOGGED bytes.
    log: Path | None = None
    attached: bool = False  # use the terminal, and capture nothing
    only_stderr: bool = False  # when attached, send all output to stderr
    # This is told the memory in use now and then. If it returns False, the command is killed.
    watch: Callable[[int], bool] | None = None


@dataclass(frozen=True)
class Result:
    """How a command has ended, and what it has printed."""

    status: int  # if negative, the signal that ended it
    stdout: bytes = b""
    stderr: bytes = b""
    cpu_seconds: float = 0.0
    peak_memory: int = 0

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


class Host(Protocol):
    """A place where commands run: this machine, a container, an ssh server or a sandbox."""

    def run(self, command: Command) -> Result:
        """Run `command` to its end.

        Many threads may call this at once. After `cancel`, it raises Cancelled.
        """

    def put(self, folder: Path, target: str) -> None:
        """Copy what is in the local `folder`, following links, into `target` on the host."""

    def cancel(self) -> None:
        """End all running commands and their descendants, and start no more."""


def until(seconds: float) -> Callable[[int], bool]:
    """Return a `Command.watch` that kills the command after `seconds`."""
    deadline = time.monotonic() + seconds
    return lambda _memory: time.monotonic() < deadline


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


@contextmanager
def cancelling(host: Host) -> Iterator[Host]:
    """Yield `host`, and end all its commands when the block ends."""
    try:
        yield host
    finally:
        host.cancel()


def run_checked(host: Host, command: Command, what: str) -> str:
    """Return the standard output of `command`, or raise an error saying that `what` failed."""
    result = host.run(command)
    if result.status:
        raise CommandError(f"{what} failed", result.output, logged=command.log is not None)
    return result.stdout.decode(errors="replace")
