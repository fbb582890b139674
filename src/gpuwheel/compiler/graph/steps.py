"""Runs compile steps when a machine has room for them."""

import copy
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

from gpuwheel.compiler.cache.history import History, PastRun, StepIdentity
from gpuwheel.compiler.cache.store import CacheEntry, Store
from gpuwheel.compiler.cluster.pool import Cluster
from gpuwheel.compiler.cluster.worker import Worker, WorkerFailed
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import renumber_strings
from gpuwheel.compiler.preprocess.disk import FileCache
from gpuwheel.compiler.scheduler.scheduler import Cost, Scheduler, Slot
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import CommandRan, Emit
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import KILLED, Command, Host, Result, last_line

# This is part of every key. Raise it when the same key would now give another result.
_KEY_VERSION = 3
# gcc records its working folder in debug information, so PWD names it by a path that never changes.
_FIXED_ENV = {"LC_ALL": "C", "PWD": "/proc/self/cwd"}
# A step may be killed before its memory is first measured, and is then assumed to have used this.
_MIN_MEMORY = 1 << 20
# After so many lost workers, the step itself may be what kills them, so it runs on this machine.
_MAX_LOST_WORKERS = 3
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|died due to signal 9|out of memory|std::bad_alloc"
)

# "verify" is --verify-cache, and "fresh" is --no-cache.
Mode = Literal["reuse", "verify", "fresh"]


def key_of(*parts: object) -> str:
    """Return the key under which the store keeps a result that depends on `parts`."""
    return digest_of(_KEY_VERSION, *parts)


@dataclass(frozen=True)
class Step:
    """A command and its input files. Its key determines its result."""

    key: str
    identity: StepIdentity
    argv: tuple[str, ...]
    env: Mapping[str, str]
    inputs: Mapping[str, Blob]
    outputs: tuple[str, ...]
    # These are what the key is made of, by name. --explain says which of them changed.
    key_parts: Mapping[str, str] = field(default_factory=dict)
    # This is called just before the command starts, and can cancel it by raising an exception.
    before_start: Callable[[], None] = lambda: None

    def key_parts_without_text(self) -> dict[str, str]:
        """Return the parts of the key other than the preprocessed text."""
        return {name: part for name, part in self.key_parts.items() if not name.endswith(".ii")}


@dataclass(frozen=True)
class StepResult:
    """What a step wrote, and whether that was reused."""

    entry: CacheEntry
    reused_by: str | None = None  # This is the reason that --explain shows, or None if it ran.


class StepFailed(Exception):
    """A step's command failed, or did not write all of its outputs."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.output)
        self.result = result

    @property
    def is_code_error(self) -> bool:
        """Whether the compiler found an error at some line, as it would on any machine."""
        return bool(re.search(r"(:\d+|\(\d+\)): error", self.result.output))

    @property
    def is_machine_fault(self) -> bool:
        """Whether the machine ran out of memory or disk space."""
        return _was_killed(self.result) or "No space left on device" in self.result.output


class WrongReuse(GpuwheelError):
    """`--verify-cache` found that a reused result differs from a fresh one."""

    def __init__(self, source: str, problem: str) -> None:
        super().__init__(f"--verify-cache: {source}: {problem}")


class StepRunner:
    """Runs the steps of all cells, and holds what they share: the store and the scheduler."""

    def __init__(
        self,
        host: Host,
        scheduler: Scheduler,
        store: Store,
        scratch: Path,
        mode: Mode,
        cluster: Cluster | None = None,
    ) -> None:
        self.host = host
        self.scheduler = scheduler
        self.store = store
        self.scratch = scratch
        self.mode = mode
        self.cluster = cluster
        if cluster:
            cluster.subscribe(scheduler.set_workers)
        self.history = History(store)
        self.files = FileCache()
        self._locks: dict[str, threading.Lock] = {}
        self._emit: Emit = lambda _event: None
        self._cell = ""

    def for_cell(self, cell: str, emit: Emit) -> Self:
        """Return a runner that shares all with this one, but reports its commands for `cell`."""
        runner = copy.copy(self)
        runner._cell, runner._emit = cell, emit
        return runner

    def recall(self, key: str) -> CacheEntry | None:
        """Look `key` up in the store. Under `--no-cache`, nothing is ever found."""
        if self.mode == "fresh":
            return None
        return self.store.get(key)

    @contextmanager
    def one_at_a_time(self, key: str) -> Iterator[None]:
        """Let only one thread work on `key`, so that the others find its result in the store.

        A thread that waits here holds no core.
        """
        if self.mode == "fresh":
            yield
            return
        with self._locks.setdefault(key, threading.Lock()):
            yield

    def execute(self, step: Step) -> CacheEntry:
        """Run `step` on this machine or on a worker. Raise StepFailed if it fails."""
        result, written = self._execute_anywhere(step)
        if result.status or len(written) < len(step.outputs):
            raise StepFailed(result)
        files = {}
        for name, data in written.items():
            files[name] = Blob.of(renumber_strings(data) if name.endswith(".ptx") else data)
        return CacheEntry(files, os.fsdecode(result.stdout + result.stderr), result.cpu_seconds)

    def run_command(self, identity: StepIdentity, command: Command) -> Result:
        """Run a command whose result is not stored, such as a link, once this machine has room."""
        cost: Cost | None = self.history.estimate(identity, 0)
        while cost:
            with self._timed_slot(identity, cost) as (slot, report):
                result = self._run_here(command, slot)
                report(result)
            cost = self._cost_of_retry(slot, result)
        self._add_to_history(identity, 0, result, {})
        return result

    @contextmanager
    def _timed_slot(
        self, identity: StepIdentity, cost: Cost, *, portable: bool = False
    ) -> Iterator[tuple[Slot, Callable[[Result], None]]]:
        """Wait for a slot, and yield it with a function that takes the result of its command.

        The command is reported when the block ends, even if it was stopped and has no result.
        """
        with self.scheduler.admit(cost, portable=portable) as slot:
            started, clock = time.time(), time.monotonic()
            results: list[Result] = []
            try:
                yield slot, results.append
            finally:
                # A command that was cancelled before it began has used no memory.
                if results or slot.used:
                    result = results[0] if results else Result(KILLED, peak_memory=slot.used)
                    event = CommandRan(
                        cell=self._cell,
                        source=identity.source,
                        step=identity.name,
                        started=started,
                        seconds=time.monotonic() - clock,
                        cpu_seconds=result.cpu_seconds,
                        peak_memory=result.peak_memory,
                        peak_memory_of_all=slot.peak_of_all,
                        succeeded=not result.status,
                    )
                    self._emit(event)

    def _execute_anywhere(self, step: Step) -> tuple[Result, dict[str, bytes]]:
        """Run `step` wherever the scheduler puts it, and retry where the code may not be at fault.

        A step that fails on a worker runs again on this machine. If it works here, the worker is
        to blame, and gets no more steps.
        """
        cluster = self.cluster
        tool = cluster.tool_for(step.argv[0], step.env) if cluster else None
        size = sum(blob.size for blob in step.inputs.values())
        cost = self.history.estimate(step.identity, size)
        portable = tool is not None
        lost_workers = 0
        suspect: Worker | None = None
        suspects_error = ""
        while True:
            with self._timed_slot(step.identity, cost, portable=portable) as (slot, report):
                step.before_start()
                worker = slot.machine if isinstance(slot.machine, Worker) else None
                if worker and tool:
                    try:
                        result, written = worker.run(
                            tool, step.argv[1:], _FIXED_ENV, step.inputs, step.outputs, cost.memory
                        )
                    except WorkerFailed as error:
                        if worker.is_gone:
                            lost_workers += 1
                            portable = lost_workers < _MAX_LOST_WORKERS
                            continue
                        result, written = Result(1, stderr=os.fsencode(str(error))), {}
                else:
                    result, written = self._execute_here(step, slot)
                report(result)
            succeeded = not result.status and len(written) == len(step.outputs)
            larger_cost = self._cost_of_retry(slot, result)
            if larger_cost:
                cost = larger_cost
            elif worker and not succeeded:
                portable = False
                if not _was_killed(result):
                    suspect = worker
                    suspects_error = last_line(result.output) or f"status {result.status}"
            else:
                break
        self._add_to_history(step.identity, size, result, step.key_parts)
        if cluster and tool and succeeded:
            cluster.count_step(worker, cost.memory)
            if suspect:
                reason = f"{step.identity.name} works here, but failed there: {suspects_error}"
                cluster.dismiss(suspect, reason)
        return result, written

    def _execute_here(self, step: Step, slot: Slot) -> tuple[Result, dict[str, bytes]]:
        """Run `step` in a folder of its own, and return its result and the files that it wrote."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            folder = Path(temporary)
            for name, blob in step.inputs.items():
                (folder / name).write_bytes(blob.read())
            env = {**step.env, **_FIXED_ENV, "TMPDIR": temporary}
            result = self._run_here(Command(step.argv, folder, env), slot)
            written = {}
            for name in step.outputs:
                if (folder / name).is_file():
                    written[name] = (folder / name).read_bytes()
            return result, written

    def _run_here(self, command: Command, slot: Slot) -> Result:
        report_memory = partial(self.scheduler.report, slot)
        return self.host.run(replace(command, watch=report_memory))

    def _cost_of_retry(self, slot: Slot, result: Result) -> Cost | None:
        """Return the cost with which to run a command again, or None if it should not run again.

        A command that was killed for memory gets twice as much, until it has had all there is.
        """
        cost = slot.cost
        available = self.scheduler.most_memory(portable=slot.portable)
        if not _was_killed(result) or cost.memory >= available:
            return None
        too_little = max(cost.memory, result.peak_memory, _MIN_MEMORY)
        return Cost(min(2 * too_little, available), cost.seconds)

    def _add_to_history(
        self, identity: StepIdentity, size: int, result: Result, key_parts: Mapping[str, str]
    ) -> None:
        if not result.status:
            run = PastRun(result.peak_memory, result.cpu_seconds, key_parts)
            self.history.note(identity, size, run)


def _was_killed(result: Result) -> bool:
    """Whether a command, or a program that it started, was killed or ran out of memory."""
    if result.status == 0:
        return False
    if result.status in (KILLED, 128 - KILLED):  # A shell reports 137, and Python -9.
        return True
    return bool(_OUT_OF_MEMORY.search(result.stderr.decode(errors="replace")))
