"""Counts each cell's compile steps as they finish, for the reports of `build` and `exec`."""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace

from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.server.session import WHOLE_COMPILE, Tally
from gpuwheel.core.events import Emit, Event, Explanation, HeadersTrimmed, StepFinished


@dataclass(frozen=True)
class StepCounts:
    """How many of a cell's compile steps ran, and how many were reused."""

    ran: int = 0
    reused: int = 0
    unsplit: int = 0  # These compiles went to the real compiler as they were.

    @classmethod
    def of(cls, tally: Tally) -> "StepCounts":
        """Return the counts that the coordinator has kept for a cell."""
        return cls(tally.ran, tally.reused, tally.unsplit)

    def including(self, step: StepFinished) -> "StepCounts":
        """Return the counts with one more step."""
        if step.step == WHOLE_COMPILE:
            return replace(self, unsplit=self.unsplit + 1)
        if step.reused:
            return replace(self, reused=self.reused + 1)
        return replace(self, ran=self.ran + 1)


class StepLog:
    """An `Emit` that notes every compile step, and passes all events on.

    It also knows the steps of a cell that fails or is stopped. It keeps the steps themselves only
    if it is to `explain` them.
    """

    def __init__(self, emit: Emit, *, explain: bool) -> None:
        self._emit = emit
        self._explain = explain
        self._lock = threading.Lock()
        self._counts: dict[str, StepCounts] = defaultdict(StepCounts)
        self._steps: dict[str, list[StepFinished]] = defaultdict(list)
        self._trimmed: dict[str, list[HeadersTrimmed]] = defaultdict(list)

    def __call__(self, event: Event) -> None:
        if isinstance(event, StepFinished):
            with self._lock:
                self._counts[event.cell] = self._counts[event.cell].including(event)
                if self._explain:
                    shown = replace(event, source=shown_source(event.source))
                    self._steps[event.cell].append(shown)
        elif isinstance(event, HeadersTrimmed) and self._explain:
            with self._lock:
                self._trimmed[event.cell].append(replace(event, source=shown_source(event.source)))
        self._emit(event)

    def counts(self, cell_id: str) -> StepCounts:
        """Return the cell's counts so far."""
        with self._lock:
            return self._counts[cell_id]

    def explanation(self, cell_id: str) -> Explanation:
        """Return the cell's steps so far, and the headers that its files were compiled without."""
        with self._lock:
            return Explanation(tuple(self._steps[cell_id]), tuple(self._trimmed[cell_id]))


def shown_source(source: str) -> str:
    """Return a source file's path as the project knows it."""
    return source.removeprefix(f"{paths.SOURCE}/").removeprefix("/gpuwheel/")
