"""The machine's side of a run: its limits, its cache, and the coordinator of its compile steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuwheel.build.workspace import run_folder, work_folder
from gpuwheel.compiler.cache.remote_cache import RemoteCache
from gpuwheel.compiler.cache.store import Store, steps_folder
from gpuwheel.compiler.cluster.pool import Cluster
from gpuwheel.compiler.graph.steps import Mode, StepRunner
from gpuwheel.compiler.scheduler.scheduler import Scheduler
from gpuwheel.compiler.server.coordinator import Coordinator, coordinating
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import Host

_MEMORY_PER_CELL = 3 << 30
_MEMORY_PER_DRIVER = 400 << 20  # This is what a setup.py takes once it has imported torch.
_LEAST_FOR_A_CLUSTER = 32  # Workers may join after a build driver has started.


@dataclass(frozen=True)
class Resources:
    """The folders, cores, memory and caches that a run may use."""

    tools: Path
    cache: Path
    jobs: int
    memory: int
    cache_size: int
    mode: Mode = "reuse"
    shared: RemoteCache | None = None
    write_shared: bool = False
    cluster: Cluster | None = None
    within: Path | None = None  # A run in a container works in this folder of the run outside.

    @property
    def offered_jobs(self) -> int:
        """The number of jobs that a build driver, such as ninja, is told to run.

        The coordinator decides what really runs, so the driver is offered more than fits.
        """
        jobs = self.jobs + 1
        if self.cluster:
            jobs += max(self.cluster.threads, _LEAST_FOR_A_CLUSTER)
        return jobs

    @property
    def cells_at_once(self) -> int:
        """The number of cells that fills the cores when each compiles one file at a time."""
        cores = self.jobs
        if self.cluster:
            cores += self.cluster.threads
        return max(1, min(cores, self.memory // _MEMORY_PER_CELL))

    @property
    def memory_for_steps(self) -> int:
        """The memory that the build drivers leave for compile steps."""
        return max(self.memory - self.cells_at_once * _MEMORY_PER_DRIVER, self.memory // 2)


@dataclass(frozen=True)
class Machine:
    """Where commands run and compile steps are shared, whichever project they belong to."""

    resources: Resources
    host: Host
    emit: Emit
    folder: Path  # It is removed when the run ends.
    coordinator: Coordinator


@contextmanager
def open_machine(resources: Resources, host: Host, emit: Emit) -> Iterator[Machine]:
    """Make the run's folder and start its coordinator. Leaving the context ends every command."""
    with run_folder(resources.within or work_folder(resources.cache)) as folder:
        try:
            with _coordinating(resources, host, emit, folder / "steps") as coordinator:
                yield Machine(resources, host, emit, folder, coordinator)
        finally:
            host.cancel()  # No command may outlive the folder.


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
        runner = StepRunner(host, scheduler, store, scratch, resources.mode, resources.cluster)
        with coordinating(runner) as coordinator:
            yield coordinator
    finally:
        store.keep_within_limit()
