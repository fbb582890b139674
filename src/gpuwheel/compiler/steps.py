"""Runs compile steps: each at most once, and only when the machine has room for it."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.compiler.admission import Admission, Cost
from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.store import Entry, Store
from gpuwheel.core.host import Command, Host, Result

# gcc would record its folder in debug information. This is the same folder under a name that never changes.
_HERE = "/proc/self/cwd"
_GUESSES = {"preprocess": Cost(1 << 28, 2), "link": Cost(1 << 30, 3), "fatbinary": Cost(1 << 28, 1)}


@dataclass(frozen=True)
class Work:
    """What a command does, in terms that stay the same from run to run."""

    tool: str
    source: str
    arch: str = ""


@dataclass(frozen=True)
class Step:
    """A command whose result is a function of its key."""

    key: str
    work: Work
    argv: tuple[str, ...]
    env: Mapping[str, str]
    inputs: Mapping[str, Blob]
    outputs: tuple[str, ...]


class StepFailed(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.output)
        self.result = result


class StepRunner:
    def __init__(self, host: Host, admission: Admission, store: Store, scratch: Path, *, reuse: bool) -> None:
        self.host, self.admission, self.store, self.scratch = host, admission, store, scratch
        self._reuse = reuse
        self._locks: dict[str, threading.Lock] = {}

    def run(self, step: Step, check: Callable[[], None]) -> tuple[Entry, bool]:
        """The result of `step`, and whether it was reused. `check` may call the step off at the last moment."""
        with self._only_one(step.key):
            if self._reuse and (entry := self.store.get(step.key)):
                return entry, True
            entry = self._execute(step, check)
            self.store.put(step.key, entry)
            return entry, False

    @contextmanager
    def _only_one(self, key: str) -> Iterator[None]:
        with self._locks.setdefault(key, threading.Lock()):
            yield

    def _execute(self, step: Step, check: Callable[[], None]) -> Entry:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)

            def prepare() -> None:
                check()
                for input_name, blob in step.inputs.items():
                    (folder / input_name).write_bytes(blob.read())

            env = {**step.env, "LC_ALL": "C", "TMPDIR": name, "PWD": _HERE}
            result = self.run_command(step.work, Command(step.argv, folder, env), prepare)
            if result.status or not all((folder / output).is_file() for output in step.outputs):
                raise StepFailed(result)
            files = {output: Blob.of((folder / output).read_bytes()) for output in step.outputs}
            return Entry(files, os.fsdecode(result.stdout + result.stderr))

    def run_command(self, work: Work, command: Command, prepare: Callable[[], None] = lambda: None) -> Result:
        with self.admission.admit(_GUESSES.get(work.tool, Cost(3 << 30, 30))):
            prepare()
            return self.host.run(command)
