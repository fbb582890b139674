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
    argv: Sequence[str | Path]
    cwd: PurePath | None = None
    env: Mapping[str, str] | None = None  # None: the host's own variables
    stdin: bytes | Path = b""
    log: Path | None = (
        None  # append both output streams to this file, and return up to MAX_LOGGED of their end
    )
    attached: bool = False  # use the terminal, and capture nothing
    only_stderr: bool = False  # when attached, send all its output there
    watch: Callable[[int], bool] | None = (
        None  # told its memory use as it runs; False has it killed
    )


@dataclass(frozen=True)
class Result:
    status: int  # negative: the signal that ended it
    stdout: bytes = b""
    stderr: bytes = b""
    cpu_seconds: float = 0.0
    peak_memory: int = 0

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


class Host(Protocol):
    def run(self, command: Command) -> Result:
        """Run `command` to its end. Safe to call from many threads; raises Cancelled after `cancel`."""

    def put(self, folder: Path, target: str) -> None:
        """Copy what is in the local `folder`, following links, into `target` on the host."""

    def cancel(self) -> None:
        """End all running commands and their descendants, and start no more."""


def until(seconds: float) -> Callable[[int], bool]:
    """A `watch` that lets a command run for so long."""
    deadline = time.monotonic() + seconds
    return lambda _memory: time.monotonic() < deadline


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


@contextmanager
def cancelling(host: Host) -> Iterator[Host]:
    """Nothing that was started in the block outlives it."""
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
