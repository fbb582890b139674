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
    """A host that is sent each command as a shell script on stdin.

    That way no variable's value shows in a list of processes or in a log.
    """

    def __init__(self) -> None:
        # Every process that this host starts has this variable, by which it can be found.
        self.marker = f"GPUWHEEL_RUN={os.urandom(8).hex()}"

    @abstractmethod
    def _shell(self, script: bytes, log: Path | None) -> Result:
        """Run `sh` on the host with `script` as its stdin."""

    @abstractmethod
    def _unpack(self, archive: Path, target: str) -> Result:
        """Unpack a local tar file into a folder on the host."""

    @abstractmethod
    def cancel(self) -> None:
        """End all running commands, and start no more."""

    @abstractmethod
    def stop_command(self) -> Command:
        """Return a local command that ends all that runs there, in case gpuwheel is killed."""

    def run(self, command: Command) -> Result:
        words = ["env"]
        if command.env is not None:
            words.append("-i")
            words += [f"{name}={value}" for name, value in command.env.items()]
        words.append(self.marker)
        # Without the shell, env would take a program with a "=" in its path for one more variable.
        words += ["/bin/sh", "-c", 'exec "$@"', "sh", *map(str, command.argv)]
        script = f"exec {shlex.join(words)} </dev/null\n"
        if command.cwd:
            script = f"cd {shlex.quote(str(command.cwd))} && {script}"
        return self._shell(os.fsencode(script), command.log)

    def put(self, folder: Path, target: str) -> None:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
            archive = Path(scratch, "files.tar")
            with tarfile.open(archive, "w", dereference=True) as tar:
                for path in folder.iterdir():
                    tar.add(path, path.name)
            result = self._unpack(archive, target)
            if result.status:
                raise CommandError("copying files to the runner failed", result.output)


def unpack_script(target: str, archive: str = "-") -> str:
    """Return a shell command that unpacks a tar file, by default from stdin, into `target`."""
    folder = shlex.quote(target)
    return f"mkdir -p {folder} && tar -xof {shlex.quote(archive)} -C {folder}"
