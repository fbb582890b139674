"""Runs compile steps when the machine has room for them."""

import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from gpuwheel.compiler.admission import Admission, Cost
from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.evidence import Files
from gpuwheel.compiler.history import History, Record, Work
from gpuwheel.compiler.names import renumber_strings
from gpuwheel.compiler.store import Entry, Store
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Command, Host, Result

# Part of every key. Raise it when the same key would now give another result.
_KEY_VERSION = 2
# gcc would record its folder in debug information. This is the same folder under a name that never changes.
_HERE = "/proc/self/cwd"
_OUT_OF_MEMORY = re.compile(r"Killed signal terminated program|died due to signal 9|out of memory|std::bad_alloc")

Mode = Literal["reuse", "verify", "fresh"]


def key_of(*parts: object) -> str:
    return digest_of(_KEY_VERSION, *parts)


@dataclass(frozen=True)
class Step:
    """A command whose result is a function of its key."""

    key: str
    work: Work
    argv: tuple[str, ...]
    env: Mapping[str, str]
    inputs: Mapping[str, Blob]
    outputs: tuple[str, ...]
    described: Mapping[str, str] = field(default_factory=dict)  # the parts of the key, for --explain
    check: Callable[[], None] = lambda: None  # may call the step off at the last moment, by raising


class StepFailed(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.output)
        self.result = result

    @property
    def is_in_the_code(self) -> bool:
        """Whether the compiler found an error at some line, and would find it again on any machine."""
        return bool(re.search(r"(:\d+|\(\d+\)): error", self.result.output))

    @property
    def is_the_machines(self) -> bool:
        return _was_killed(self.result) or "No space left on device" in self.result.output


class StepRunner:
    def __init__(self, host: Host, admission: Admission, store: Store, scratch: Path, mode: Mode) -> None:
        self.host, self.admission, self.store, self.scratch, self.mode = host, admission, store, scratch, mode
        self.history = History(store)
        self.files = Files()
        self._locks: dict[str, threading.Lock] = {}

    def recall(self, key: str) -> Entry | None:
        return None if self.mode == "fresh" else self.store.get(key)

    @contextmanager
    def only_one(self, key: str) -> Iterator[None]:
        """Whoever comes second for `key` waits here, holding no core, and then finds the result in the store."""
        with self._locks.setdefault(key, threading.Lock()) if self.mode != "fresh" else threading.Lock():
            yield

    def execute(self, step: Step) -> Entry:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)

            def prepare() -> None:
                step.check()
                for input_name, blob in step.inputs.items():
                    (folder / input_name).write_bytes(blob.read())

            command = Command(step.argv, folder, {**step.env, "LC_ALL": "C", "TMPDIR": name, "PWD": _HERE})
            size = sum(blob.size for blob in step.inputs.values())
            result = self.run_command(step.work, command, size, step.described, prepare)
            if result.status or not all((folder / output).is_file() for output in step.outputs):
                raise StepFailed(result)
            data = {output: (folder / output).read_bytes() for output in step.outputs}
        files = {name: Blob.of(renumber_strings(d) if name.endswith(".ptx") else d) for name, d in data.items()}
        return Entry(files, os.fsdecode(result.stdout + result.stderr))

    def run_command(
        self,
        work: Work,
        command: Command,
        size: int = 0,
        described: Mapping[str, str] | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> Result:
        """A command that is killed for memory runs again with twice the room, until it has had all of it."""
        cost = self.history.estimate(work, size)
        while True:
            with self.admission.admit(cost) as ticket:
                prepare()
                result = self.host.run(replace(command, watch=partial(self.admission.report, ticket)))
            if not result.status:
                self.history.note(work, size, Record(result.peak_memory, result.cpu_seconds, described or {}))
            if not _was_killed(result) or cost.memory >= self.admission.memory:
                return result
            cost = Cost(min(2 * max(cost.memory, result.peak_memory), self.admission.memory), cost.seconds)


def _was_killed(result: Result) -> bool:
    if result.status in (0, -signal.SIGKILL, 128 + signal.SIGKILL):
        return result.status != 0
    return bool(_OUT_OF_MEMORY.search(result.stderr.decode(errors="replace")))
