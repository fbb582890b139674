"""What all the cells of one `build` or `exec` share."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gpuwheel.build import variables
from gpuwheel.build.workspace import run_folder, work_folder
from gpuwheel.compiler.cache.remote_cache import RemoteCache
from gpuwheel.compiler.cache.store import Store, steps_folder
from gpuwheel.compiler.cluster.pool import Cluster
from gpuwheel.compiler.graph.steps import Mode, StepRunner
from gpuwheel.compiler.scheduler.scheduler import Scheduler
from gpuwheel.compiler.server.coordinator import Coordinator, coordinating
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import Command, Host, last_line, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.model import Settings
from gpuwheel.sources import git
from gpuwheel.sources.fetch import Snapshot, fetch, take_snapshot
from gpuwheel.sources.location import Folder, Location
from gpuwheel.sources.project import Project, read_project
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.wheels.archive import ZIP_EPOCH

_MEMORY_PER_CELL = 3 << 30
_MEMORY_PER_DRIVER = 400 << 20  # a setup.py that has imported torch
_LEAST_FOR_A_CLUSTER = 32  # workers may join after a driver has started


@dataclass(frozen=True)
class Source:
    location: Location
    subdirectory: str
    patches: Sequence[Path]
    without: Collection[Path] = ()  # folders in it that are not part of it


@dataclass(frozen=True)
class Resources:
    tools: Path
    cache: Path
    jobs: int
    memory: int
    cache_size: int
    mode: Mode = "reuse"
    shared: RemoteCache | None = None
    write_shared: bool = False
    cluster: Cluster | None = None
    within: Path | None = None  # for a run in a container: a folder of the run outside
    keep_failed: bool = False

    @property
    def offered_jobs(self) -> int:
        """For a build driver. The coordinator decides what runs, so it may as well be offered more than fits."""
        return (
            self.jobs + 1 + (max(self.cluster.threads, _LEAST_FOR_A_CLUSTER) if self.cluster else 0)
        )

    @property
    def cells_at_once(self) -> int:
        """Enough to fill the cores when each cell's driver compiles one file at a time."""
        cores = self.jobs + (self.cluster.threads if self.cluster else 0)
        return max(1, min(cores, self.memory // _MEMORY_PER_CELL))

    @property
    def memory_for_steps(self) -> int:
        return max(self.memory - self.cells_at_once * _MEMORY_PER_DRIVER, self.memory // 2)


@dataclass(frozen=True)
class Run:
    settings: Settings
    resources: Resources
    host: Host
    emit: Emit
    folder: Path
    snapshot: Snapshot
    project: Project
    version: Version | None  # from `version-command`
    epoch: int
    coordinator: Coordinator


def buildable(cells: Sequence[Cell], emit: Emit) -> list[Cell]:
    """The cells for this machine. The others are for other machines of the same matrix."""
    here = Platform.current()
    ours = [cell for cell in cells if cell.platform is here]
    if not ours:
        raise UsageError(
            f"there is nothing to build: no cell is for this machine ({here or 'unsupported'})"
        )
    if here is Platform.WIN_AMD64:
        emit(
            Notice("building on Windows is experimental, and reuses no compile step", warning=True)
        )
    if len(ours) < len(cells):
        emit(
            Notice(
                f"leaving out the cells for other platforms: {len(cells) - len(ours)} of {len(cells)}"
            )
        )
    return ours


@contextmanager
def open_run(
    source: Source, settings: Settings, resources: Resources, host: Host, emit: Emit
) -> Iterator[Run]:
    with run_folder(resources.within or work_folder(resources.cache)) as folder:
        try:
            snapshot = _snapshot(source, resources.tools, resources.cache, folder, host)
            project = read_project(snapshot.folder)
            if names := variables.dropped_switches(settings, snapshot.folder):
                text = f"the build will not see {', '.join(names)}; use `environment-pass` or --env if it should"
                emit(Notice(text, warning=True))
            version = _run_version_command(settings, snapshot, folder / "version", host)
            with _coordinating(resources, host, emit, folder / "steps") as coordinator:
                yield Run(
                    settings,
                    resources,
                    host,
                    emit,
                    folder,
                    snapshot,
                    project,
                    version,
                    _epoch(),
                    coordinator,
                )
        finally:
            host.cancel()  # before the folder goes


def _snapshot(source: Source, tools: Path, cache: Path, folder: Path, host: Host) -> Snapshot:
    root = fetch(source.location, folder / "fetched", ToolStore(tools, host).uv)
    without = {*source.without, tools, cache, folder.parent} - {root}
    return take_snapshot(
        host,
        root,
        folder / "source",
        subdirectory=source.subdirectory,
        patches=source.patches,
        without=without,
        is_users_folder=isinstance(source.location, Folder),
    )


def identify(
    source: Source, settings: Settings, tools: Path, cache: Path, host: Host
) -> tuple[str, Version | None, str | None]:
    """The name, version and commit that a build would have, as far as they can be known without one."""
    with run_folder(work_folder(cache)) as folder:
        snapshot = _snapshot(source, tools, cache, folder, host)
        project = read_project(snapshot.folder)
        version = _run_version_command(settings, snapshot, folder / "version", host)
        try:
            return (
                project.name,
                version or (Version(project.version) if project.version else None),
                snapshot.commit,
            )
        except InvalidVersion:
            raise UsageError(
                f"the project's version {project.version!r} is not a valid one"
            ) from None


@contextmanager
def _coordinating(
    resources: Resources, host: Host, emit: Emit, scratch: Path
) -> Iterator[Coordinator]:
    @cache
    def warn_once(text: str) -> None:
        emit(Notice(text, warning=True))

    scratch.mkdir()
    store = Store(
        steps_folder(resources.cache),
        resources.cache_size,
        warn_once,
        resources.shared,
        write_shared=resources.write_shared,
    )
    scheduler = Scheduler(resources.jobs, resources.memory_for_steps)
    try:
        with coordinating(
            StepRunner(host, scheduler, store, scratch, resources.mode, resources.cluster)
        ) as coordinator:
            yield coordinator
    finally:
        store.keep_within_limit()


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
    folder = snapshot.copy_to(scratch) / snapshot.subdirectory
    # The cache may lie in a repository that has nothing to do with the source.
    env = git.environment() | {"GIT_CEILING_DIRECTORIES": str(scratch.parent)}
    command = Command(SYSTEM.shell("-c", settings.version_command), folder, env)
    printed = run_checked(host, command, f"`version-command`{settings.where('version_command')}")
    try:
        return Version(last_line(printed))
    except InvalidVersion:
        message = f"`version-command` printed {printed.strip()!r}, not a version{settings.where('version_command')}"
        raise UsageError(message) from None
