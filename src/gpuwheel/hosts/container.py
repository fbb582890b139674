"""Runs commands in a docker or podman container that stays up between them."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, Result
from gpuwheel.hosts.local import LocalHost
from gpuwheel.hosts.remote import RemoteHost, unpack_script

# These are the words of podman 4.3 and older, and of later releases.
_NO_INIT = re.compile(r"(?m)^Error: (container-init binary not found|lookup init binary).*")
# An image's user may have no home, and uv needs one for its cache and its Pythons.
_ENSURE_HOME = b"""[ -w "$HOME" ] || {
    export HOME="${TMPDIR:-/tmp}/gpuwheel-home"
    mkdir -p "$HOME"
}
"""


def find_engine() -> str:
    """Return the program in GPUWHEEL_CONTAINER_ENGINE, or else docker or podman."""
    chosen = os.environ.get("GPUWHEEL_CONTAINER_ENGINE")
    names = [chosen] if chosen else ["docker", "podman"]
    for name in names:
        if shutil.which(name):
            return name
    raise GpuwheelError(f"a container needs {' or '.join(names)}, which is not installed")


def check_init(result: Result) -> None:
    """Raise an error if `run --init` failed for lack of catatonit, which podman only recommends."""
    found = _NO_INIT.search(result.output)
    if result.status and found:
        message = f"podman needs catatonit to start a container\n{found[0]}"
        raise GpuwheelError(message, "Install the package catatonit on the machine.")


def gpu_options(engine: str, vendor: str) -> list[str]:
    """Return the options of `run` that give a container all of the vendor's GPUs."""
    no_selinux = "--security-opt=label=disable"  # SELinux would deny the container the devices.
    if vendor == "rocm":
        return [no_selinux, "--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"]
    if "podman" in Path(engine).name:
        return [no_selinux, "--device=nvidia.com/gpu=all"]
    return [no_selinux, "--gpus=all"]


def _shared_memory_options(options: Sequence[str]) -> list[str]:
    """Return the option that enlarges shared memory, unless the user's `options` decide it.

    The default of 64 MB is too little for NCCL and for torch's data loaders. podman refuses a size
    where the memory is shared with others.
    """
    flags = {option.partition("=")[0] for option in options}
    if flags & {"--shm-size", "--ipc", "--pod"}:
        return []
    return ["--shm-size=8g"]


class ContainerHost(RemoteHost):
    """One container, in which each command is run with `exec`."""

    def __init__(self, engine: str) -> None:
        super().__init__()
        self._engine = engine
        self._name = f"gpuwheel-{os.urandom(6).hex()}"
        self._local = LocalHost()

    def start(self, image: str, options: Sequence[str], seconds: int) -> None:
        """Start the container. It removes itself after `seconds`, in case gpuwheel cannot."""
        argv = [
            self._engine,
            "run",
            "--detach",
            "--rm",
            "--init",
            f"--name={self._name}",
            "--entrypoint=sleep",
        ]
        argv += _shared_memory_options(options)
        result = self._local.run(Command([*argv, *options, "--", image, str(seconds)]))
        check_init(result)
        if result.status:
            raise CommandError(f"starting {image} failed", result.output)

    def _shell(self, script: bytes, log: Path | None) -> Result:
        argv = [self._engine, "exec", "--interactive", self._name, "sh"]
        return self._local.run(Command(argv, stdin=_ENSURE_HOME + script, log=log))

    def _unpack(self, archive: Path, target: str) -> Result:
        script = unpack_script(target)
        argv = [self._engine, "exec", "--interactive", self._name, "sh", "-c", script]
        return self._local.run(Command(argv, stdin=archive))

    def cancel(self) -> None:
        self._local.cancel()
        LocalHost().run(self.stop_command())

    def stop_command(self) -> Command:
        return Command([self._engine, "rm", "--force", "--volumes", self._name])
