"""Runs compile steps when a machine has room for them."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from gpuwheel.compiler.cache.history import History, PastRun, StepIdentity
from gpuwheel.compiler.cache.store import CacheEntry, Store
from gpuwheel.compiler.cluster.pool import Cluster
from gpuwheel.compiler.cluster.worker import Worker, WorkerFailed
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import renumber_strings
from gpuwheel.compiler.preprocess.disk import FileCache
from gpuwheel.compiler.scheduler.scheduler import Cost, Scheduler, Slot
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import KILLED, Command, Host, Result, last_line

# Part of every key. Raise it when the same key would now give another result.
_KEY_VERSION = 3
# gcc would record its folder in debug information. This is the same folder under a name that never changes.
_HERE = "/proc/self/cwd"
_FIXED = {"LC_ALL": "C", "PWD": _HERE}
_LEAST_ROOM = 1 << 20  # a step may end before its memory is first measured
_MOST_LOSSES = 3  # then it may be the step that ends its workers
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|died due to signal 9|out of memory|std::bad_alloc"
)

Mode = Literal["reuse", "verify", "fresh"]


def key_of(*parts: object) -> str:
    return digest_of(_KEY_VERSION, *parts)


@dataclass(frozen=True)
class Step:
    """A command whose result is a function of its key."""

    key: str
    identity: StepIdentity
    argv: tuple[str, ...]
    env: Mapping[str, str]
    inputs: Mapping[str, Blob]
    outputs: tuple[str, ...]
    described: Mapping[str, str] = field(
        default_factory=dict
    )  # the parts of the key, for --explain
    check: Callable[[], None] = lambda: None  # may call the step off at the last moment, by raising


class StepFailed(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.output)
        self.result = result

    @property
    def is_code_error(self) -> bool:
        """Whether the compiler found an error at some line, and would find it again on any machine."""
        return bool(re.search(r"(:\d+|\(\d+\)): error", self.result.output))

    @property
    def is_machine_fault(self) -> bool:
        return _was_killed(self.result) or "No space left on device" in self.result.output


class StepRunner:
    def __init__(
        self,
        host: Host,
        scheduler: Scheduler,
        store: Store,
        scratch: Path,
        mode: Mode,
        cluster: Cluster | None = None,
    ) -> None:
        self.host, self.scheduler, self.store, self.scratch, self.mode = (
            host,
            scheduler,
            store,
            scratch,
            mode,
        )
        self.cluster = cluster
        if cluster:
            cluster.tell(scheduler.set_workers)
        self.history = History(store)
        self.files = FileCache()
        self._locks: dict[str, threading.Lock] = {}

    def recall(self, key: str) -> CacheEntry | None:
        return None if self.mode == "fresh" else self.store.get(key)

    @contextmanager
    def one_at_a_time(self, key: str) -> Iterator[None]:
        """Whoever comes second for `key` waits here, holding no core, and then finds the result in the store."""
        with (
            self._locks.setdefault(key, threading.Lock())
            if self.mode != "fresh"
            else threading.Lock()
        ):
            yield

    def execute(self, step: Step) -> CacheEntry:
        result, data = self._execute_anywhere(step)
        if result.status or len(data) < len(step.outputs):
            raise StepFailed(result)
        files = {
            name: Blob.of(renumber_strings(d) if name.endswith(".ptx") else d)
            for name, d in data.items()
        }
        return CacheEntry(files, os.fsdecode(result.stdout + result.stderr))

    def run_command(
        self,
        work: StepIdentity,
        command: Command,
        size: int = 0,
        described: Mapping[str, str] | None = None,
    ) -> Result:
        cost: Cost | None = self.history.estimate(work, size)
        while cost:
            with self.scheduler.admit(cost) as slot:
                result = self._run_here(command, slot)
            cost = self._with_more_room(slot, result)
        self._note(work, size, result, described or {})
        return result

    def _execute_anywhere(self, step: Step) -> tuple[Result, dict[str, bytes]]:
        """A step that fails on a worker runs again here, which shows whether the code or the worker is at fault."""
        cluster, size = self.cluster, sum(blob.size for blob in step.inputs.values())
        tool = cluster.tool_for(step.argv[0], step.env) if cluster else None
        cost, portable, losses = self.history.estimate(step.identity, size), tool is not None, 0
        suspect: tuple[Worker, str] | None = None
        while True:
            with self.scheduler.admit(cost, portable=portable) as slot:
                step.check()
                worker = slot.machine if isinstance(slot.machine, Worker) else None
                if not (worker and tool):
                    result, data = self._execute_here(step, slot)
                else:
                    try:
                        result, data = worker.run(
                            tool, step.argv[1:], _FIXED, step.inputs, step.outputs, cost.memory
                        )
                    except WorkerFailed as error:
                        if worker.is_gone:
                            losses += 1
                            portable = losses < _MOST_LOSSES
                            continue
                        result, data = Result(1, stderr=os.fsencode(str(error))), {}
            is_done = not result.status and len(data) == len(step.outputs)
            if larger := self._with_more_room(slot, result):
                cost = larger
            elif worker and not is_done:
                portable = False
                suspect = None if _was_killed(result) else (worker, _last_words(result))
            else:
                break
        self._note(step.identity, size, result, step.described)
        if cluster and tool and is_done:
            cluster.count(worker, cost.memory)
            if suspect:
                cluster.dismiss(
                    suspect[0], f"{step.identity.name} works here, but failed there: {suspect[1]}"
                )
        return result, data

    def _execute_here(self, step: Step, slot: Slot) -> tuple[Result, dict[str, bytes]]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            for input_name, blob in step.inputs.items():
                (folder / input_name).write_bytes(blob.read())
            result = self._run_here(
                Command(step.argv, folder, {**step.env, **_FIXED, "TMPDIR": name}), slot
            )
            return result, {
                file: (folder / file).read_bytes()
                for file in step.outputs
                if (folder / file).is_file()
            }

    def _run_here(self, command: Command, slot: Slot) -> Result:
        return self.host.run(replace(command, watch=partial(self.scheduler.report, slot)))

    def _with_more_room(self, slot: Slot, result: Result) -> Cost | None:
        """A command that is killed for memory runs again with twice the room, until it has had all of it."""
        cost, most = slot.cost, self.scheduler.most_memory(portable=slot.portable)
        if not _was_killed(result) or cost.memory >= most:
            return None
        return Cost(min(2 * max(cost.memory, result.peak_memory, _LEAST_ROOM), most), cost.seconds)

    def _note(
        self, work: StepIdentity, size: int, result: Result, described: Mapping[str, str]
    ) -> None:
        if not result.status:
            self.history.note(
                work, size, PastRun(result.peak_memory, result.cpu_seconds, described)
            )


def _last_words(result: Result) -> str:
    return last_line(result.output) or f"status {result.status}"


def _was_killed(result: Result) -> bool:
    if result.status in (0, KILLED, 128 - KILLED):
        return result.status != 0
    return bool(_OUT_OF_MEMORY.search(result.stderr.decode(errors="replace")))
