"""What all hosts share that are reached through a shell somewhere else."""

import os
import shlex
import tarfile
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from gpuwheel.core.errors import CommandError
from gpuwheel.core.host import Command, Result


class RemoteHost(ABC):
    """A command travels as a script on stdin, so that no variable's value shows in a list of processes or a log."""

    def __init__(self) -> None:
        self.mark = f"GPUWHEEL_RUN={os.urandom(8).hex()}"  # in the variables of all that it starts

    @abstractmethod
    def _shell(self, script: bytes, log: Path | None) -> Result: ...

    @abstractmethod
    def _unpack(self, archive: Path, target: str) -> Result: ...

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def ending(self) -> Command:
        """The local command that ends all that runs there, for when gpuwheel has been killed."""

    def run(self, command: Command) -> Result:
        variables = (
            []
            if command.env is None
            else ["-i", *(f"{name}={value}" for name, value in command.env.items())]
        )
        # env would take a program whose path has a "=" in it for one more variable.
        words = [
            "env",
            *variables,
            self.mark,
            "/bin/sh",
            "-c",
            'exec "$@"',
            "sh",
            *map(str, command.argv),
        ]
        start = f"cd {shlex.quote(str(command.cwd))} && " if command.cwd else ""
        return self._shell(
            os.fsencode(f"{start}exec {shlex.join(words)} </dev/null\n"), command.log
        )

    def put(self, folder: Path, target: str) -> None:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
            with tarfile.open(archive := Path(scratch, "files.tar"), "w", dereference=True) as tar:
                for path in folder.iterdir():
                    tar.add(path, path.name)
            if (result := self._unpack(archive, target)).status:
                raise CommandError("copying files to the runner failed", result.output)


def unpacking(target: str, archive: str = "-") -> str:
    return f"mkdir -p {shlex.quote(target)} && tar -xof {shlex.quote(archive)} -C {shlex.quote(target)}"
