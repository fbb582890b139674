"""Runs one command in a docker or podman container that shares folders with this machine."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import Command, Host
from gpuwheel.hosts.container import find_engine
from gpuwheel.hosts.local import LocalHost


@dataclass(frozen=True)
class Mount:
    """A folder or file of this machine that a container sees at `target`."""

    source: Path
    target: PurePosixPath
    read_only: bool = False

    @classmethod
    def in_place(cls, path: Path, *, read_only: bool = False) -> Self:
        """Return a mount that has the same path inside the container."""
        return cls(path, PurePosixPath(path), read_only)

    @property
    def option(self) -> str:
        """The --mount option, which is a row of CSV. --volume cannot take a path with a colon."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        if self.read_only:
            fields.append("readonly")
        row = io.StringIO()
        csv.writer(row).writerow(fields)
        return "--mount=" + row.getvalue().removesuffix("\r\n")


@dataclass(frozen=True)
class Engine:
    """A working docker or podman."""

    program: str
    host: Host
    # With these options, the files that a container writes to a mount belong to this user.
    as_caller: Sequence[str]

    @classmethod
    def find(cls, host: Host) -> Self:
        """Return this machine's engine, or raise an error if it does not answer."""
        program = find_engine()
        result = host.run(Command([program, "info", "--format={{json .}}"]))
        if result.status:  # docker prints its client's half of the answer even then.
            cause = result.stderr.decode(errors="replace").strip()
            raise GpuwheelError(
                f"{program} does not work\n{cause}",
                "Start the engine and let this user reach it, "
                "or name another in GPUWHEEL_CONTAINER_ENGINE.",
            )
        info = _json_object(result.stdout)
        return cls(program, host, user_options(info, os.getuid(), os.getgid()))

    def identify(self, image: str) -> str | None:
        """Return the image's digest, or else its id, or None if the machine lacks it."""
        result = self.host.run(Command([self.program, "image", "inspect", "--", image]))
        if result.status:
            return None
        details = _json_object(result.stdout)
        digest = own_digest(image, details.get("RepoDigests") or ())
        return str(digest or details.get("Id"))

    def pull(self, image: str) -> str:
        """Download the image, and return what `identify` says of it."""
        result = self.host.run(Command([self.program, "pull", "--quiet", "--", image]))
        if not result.status:
            identity = self.identify(image)
            if identity:
                return identity
        raise CommandError(f"pulling the image {image} failed", result.output)

    def run_argv(
        self, name: str, options: Iterable[str], image: str, argv: Sequence[str]
    ) -> list[str]:
        """Return the command that runs `argv` in a new container called `name`."""
        fixed = [
            "--rm",
            "--init",
            f"--name={name}",
            # Under SELinux, a container could otherwise read only folders relabelled for it.
            "--security-opt=label=disable",
            # An image's own entry point may print, or ignore its arguments.
            f"--entrypoint={argv[0]}",
        ]
        return [self.program, "run", *fixed, *self.as_caller, *options, "--", image, *argv[1:]]

    def remove(self, name: str) -> None:
        """Remove a container, which outlives its `run`. This works after a cancellation, too."""
        LocalHost().run(self.removal(name))

    def removal(self, name: str) -> Command:
        """Return the command that removes a container and its volumes, except named ones."""
        return Command([self.program, "rm", "--force", "--volumes", name])


def own_digest(image: str, digests: Sequence[str]) -> str | None:
    """Return the digest in the repository of `image`, or else the first one.

    An image has a digest for each of its names, and other people may not be able to pull the
    others. podman spells the names in full, and docker leaves out Docker Hub.
    """
    repository = _short_repository(image)
    for digest in digests:
        if _short_repository(digest) == repository:
            return digest
    return digests[0] if digests else None


def _short_repository(image: str) -> str:
    name = re.sub(r":[\w.-]+$", "", image.partition("@")[0])
    return name.removeprefix("localhost/").removeprefix("docker.io/").removeprefix("library/")


def user_options(info: dict[str, Any], uid: int, gid: int) -> list[str]:
    """Return the options of `run` with which new files belong to this user.

    The output of `info` tells the engines apart better than their names: `docker` may be podman.
    """
    user = f"--user={uid}:{gid}"
    is_podman = "host" in info
    if is_podman:
        if info["host"].get("security", {}).get("rootless"):
            return [user, "--userns=keep-id"]
        return [user]
    security = info.get("SecurityOptions") or ()
    if "name=rootless" in security:
        # In rootless docker, only root in the container maps to the calling user.
        return ["--user=0:0"]
    if "name=userns" in security:
        return [user, "--userns=host"]
    return [user]


def _json_object(output: bytes) -> dict[str, Any]:
    """Return the JSON object that the engine printed. `inspect` wraps it in a list."""
    try:
        value = json.loads(output)
        if isinstance(value, list):
            value = value[0]
        return dict(value)
    except (ValueError, TypeError, IndexError):
        start = output[:80].decode(errors="replace")
        raise GpuwheelError(
            f"the container engine answered {start!r}, which is no JSON object",
            "Let GPUWHEEL_CONTAINER_ENGINE name docker or podman.",
        ) from None
