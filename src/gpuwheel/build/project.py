"""The project's side of a run: a snapshot of its source, its settings and its version."""

import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gpuwheel.build import variables
from gpuwheel.build.machine import Machine
from gpuwheel.build.workspace import run_folder, work_folder
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Notice
from gpuwheel.core.host import Command, Host, last_line, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.model import Settings
from gpuwheel.sources import git
from gpuwheel.sources.fetch import Snapshot, fetch, take_snapshot
from gpuwheel.sources.location import Folder, Location
from gpuwheel.sources.project import Project, read_project
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.wheels.archive import ZIP_EPOCH


@dataclass(frozen=True)
class Source:
    """Where a project's source comes from, and how it is changed before the build."""

    location: Location
    subdirectory: str
    patches: Sequence[Path]
    without: Collection[Path] = ()  # These folders are no part of it, even if they lie in it.


@dataclass(frozen=True)
class PreparedProject:
    """A project that has been fetched, copied and patched, and is ready for its cells."""

    settings: Settings
    snapshot: Snapshot
    metadata: Project
    version: Version | None  # What `version-command` printed.
    epoch: int  # The time that files in its wheels get.
    folder: Path  # Its cells are built here, in the run's folder.


def prepare_project(
    source: Source, settings: Settings, machine: Machine, package: str = ""
) -> PreparedProject:
    """Take a snapshot of the source in the run's folder, and work out its version.

    A `package` of a fleet gets a folder of its own there.
    """
    resources, folder, host = machine.resources, machine.folder, machine.host
    if package:
        folder = Path(tempfile.mkdtemp(prefix=f"{package}-", dir=folder))
    snapshot = _snapshot(source, resources.tools, resources.cache, folder, host)
    metadata = read_project(snapshot.folder)
    dropped = ", ".join(variables.dropped_switches(settings, snapshot.folder))
    if dropped:
        text = f"the build will not see {dropped}; use `environment-pass` or --env if it should"
        machine.emit(Notice(text, warning=True))
    version = _run_version_command(settings, snapshot, folder / "version", host)
    return PreparedProject(settings, snapshot, metadata, version, _epoch(), folder)


def identify(
    source: Source, settings: Settings, tools: Path, cache: Path, host: Host
) -> tuple[str, Version | None, str | None]:
    """Return the name, version and commit of a build, as far as they are known without building."""
    with run_folder(work_folder(cache)) as folder:
        snapshot = _snapshot(source, tools, cache, folder, host)
        metadata = read_project(snapshot.folder)
        version = _run_version_command(settings, snapshot, folder / "version", host)
    if version is None and metadata.version:
        try:
            version = Version(metadata.version)
        except InvalidVersion:
            message = f"the project's version {metadata.version!r} is not a valid one"
            raise UsageError(message) from None
    return metadata.name, version, snapshot.commit


def _snapshot(source: Source, tools: Path, cache: Path, folder: Path, host: Host) -> Snapshot:
    root = fetch(source.location, folder / "fetched", ToolStore(tools, host).uv)
    without = {*source.without, tools, cache, work_folder(cache)} - {root}
    return take_snapshot(
        host,
        root,
        folder / "source",
        subdirectory=source.subdirectory,
        patches=source.patches,
        without=without,
        is_users_folder=isinstance(source.location, Folder),
    )


def _epoch() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or str(ZIP_EPOCH)
    if not text.isdigit():
        raise UsageError(f"SOURCE_DATE_EPOCH is {text!r}, not a number of seconds")
    return int(text)


def _run_version_command(
    settings: Settings, snapshot: Snapshot, scratch: Path, host: Host
) -> Version | None:
    if settings.version_command is None:
        return None
    where = settings.where("version_command")
    folder = snapshot.copy_to(scratch) / snapshot.subdirectory
    # The cache may lie in a repository that has nothing to do with the source.
    env = git.environment() | {"GIT_CEILING_DIRECTORIES": str(scratch.parent)}
    command = Command(SYSTEM.shell("-c", settings.version_command), folder, env)
    printed = run_checked(host, command, f"`version-command`{where}")
    try:
        return Version(last_line(printed))
    except InvalidVersion:
        message = f"`version-command` printed {printed.strip()!r}, not a version{where}"
        raise UsageError(message) from None
