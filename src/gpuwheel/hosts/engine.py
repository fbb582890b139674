"""docker or podman, for running one command in a container that shares folders with this machine."""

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
    source: Path
    target: PurePosixPath
    read_only: bool = False

    @classmethod
    def in_place(cls, path: Path, *, read_only: bool = False) -> Self:
        return cls(path, PurePosixPath(path), read_only)

    @property
    def option(self) -> str:
        """Engines read --mount as a row of CSV. --volume has no way to say a path with a colon."""
        fields = [
            "type=bind",
            f"source={self.source}",
            f"target={self.target}",
            *["readonly"] * self.read_only,
        ]
        csv.writer(row := io.StringIO()).writerow(fields)
        return "--mount=" + row.getvalue().removesuffix("\r\n")


@dataclass(frozen=True)
class Engine:
    program: str
    host: Host
    as_caller: Sequence[str]  # the options with which files in mounted folders belong to this user

    @classmethod
    def find(cls, host: Host) -> Self:
        program = find_engine()
        result = host.run(Command([program, "info", "--format={{json .}}"]))
        if result.status:  # docker prints its own half of the answer even then
            fix = "Start the engine and let this user reach it, or name another in GPUWHEEL_CONTAINER_ENGINE."
            raise GpuwheelError(
                f"{program} does not work\n{result.stderr.decode(errors='replace').strip()}", fix
            )
        return cls(program, host, user_options(_object(result.stdout), os.getuid(), os.getgid()))

    def identify(self, image: str) -> str | None:
        """Return the image's digest, or else its id, or None if the machine lacks it."""
        result = self.host.run(Command([self.program, "image", "inspect", "--", image]))
        if result.status:
            return None
        found = _object(result.stdout)
        return str(own_digest(image, found.get("RepoDigests") or ()) or found.get("Id"))

    def pull(self, image: str) -> str:
        result = self.host.run(Command([self.program, "pull", "--quiet", "--", image]))
        if result.status or not (identity := self.identify(image)):
            raise CommandError(f"pulling the image {image} failed", result.output)
        return identity

    def run_argv(
        self, name: str, options: Iterable[str], image: str, argv: Sequence[str]
    ) -> list[str]:
        """An image's own entry point may print, or ignore its arguments, so `argv` takes its place."""
        # Under SELinux, a container could otherwise read only folders that have been relabelled for it.
        fixed = [
            "--rm",
            "--init",
            f"--name={name}",
            "--security-opt=label=disable",
            f"--entrypoint={argv[0]}",
        ]
        return [self.program, "run", *fixed, *self.as_caller, *options, "--", image, *argv[1:]]

    def remove(self, name: str) -> None:
        """A container outlives the `run` that started it. This works after the host has been cancelled, too."""
        LocalHost().run(self.removal(name))

    def removal(self, name: str) -> Command:
        """The volumes that an image declares would otherwise stay. Named ones are not touched."""
        return Command([self.program, "rm", "--force", "--volumes", name])


def own_digest(image: str, digests: Sequence[str]) -> str | None:
    """Prefer the digest in the repository of `image`, since others may not be able to pull another.

    An image has one for each of its names. podman spells them in full, and docker leaves out Docker Hub.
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
    """`info` tells the engines apart better than their names do: `docker` may be podman."""
    user = f"--user={uid}:{gid}"
    if "host" in info:
        return (
            [user, "--userns=keep-id"]
            if info["host"].get("security", {}).get("rootless")
            else [user]
        )
    security = info.get("SecurityOptions") or ()
    if (
        "name=rootless" in security
    ):  # there, root is the calling user, and any other id is a stranger
        return ["--user=0:0"]
    return [user, "--userns=host"] if "name=userns" in security else [user]


def _object(output: bytes) -> dict[str, Any]:
    """`inspect` puts it into a list."""
    try:
        value = json.loads(output)
        return dict(value[0] if isinstance(value, list) else value)
    except (ValueError, TypeError, IndexError):
        message = f"the container engine answered {output[:80].decode(errors='replace')!r}, which is no JSON object"
        raise GpuwheelError(
            message, "Let GPUWHEEL_CONTAINER_ENGINE name docker or podman."
        ) from None
