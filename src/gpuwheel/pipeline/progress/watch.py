"""Turns a build's events into a `BuildProgress` event every second."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuwheel.build.wheelhouse import Wheelhouse
from gpuwheel.core.cell import Cell
from gpuwheel.core.events import (
    BUILT,
    COMPILING,
    FINISHING,
    BuildProgress,
    CellEnded,
    CellProgress,
    Emit,
    Event,
    StageStarted,
    StepFinished,
)
from gpuwheel.pipeline.progress.compiling import CompileProgress
from gpuwheel.pipeline.progress.matrix import MatrixProgress
from gpuwheel.pipeline.progress.memory import BuildMemory

_TICK_SECONDS = 1


class ProgressWatch:
    """An `Emit` that follows each cell's stages and steps, and passes all events on."""

    def __init__(
        self,
        cells: Sequence[Cell],
        wheelhouse: Wheelhouse,
        emit: Emit,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._unfinished = {cell.id: cell for cell in cells}
        self._wheelhouse = wheelhouse
        self._emit = emit
        self._clock = clock
        self._lock = threading.Lock()
        self._matrix = MatrixProgress(cells)
        self._stages: dict[Cell, str] = {}
        self._compiling: dict[Cell, CompileProgress] = {}
        self._memory: BuildMemory | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageStarted | StepFinished | CellEnded):
            with self._lock:
                self._note(event, self._clock())
        self._emit(event)
        if isinstance(event, StageStarted):  # No later line may still name the last stage.
            self._emit(self.progress())

    @contextmanager
    def reporting(self, memory: BuildMemory) -> Iterator[None]:
        """Emit the build's progress every second, until the block ends."""
        self._memory = memory
        ended = threading.Event()

        def tick() -> None:
            while not ended.wait(_TICK_SECONDS):
                self._emit(self.progress())

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def progress(self) -> BuildProgress:
        """Return the state of each running cell, and the time that the whole build still needs."""
        with self._lock:
            now = self._clock()
            rows = {}
            for cell, stage in self._stages.items():
                if cell in self._compiling:
                    rows[cell] = self._compiling[cell].progress(now)
                else:
                    rows[cell] = CellProgress(cell.id, stage)
            estimates = {cell: row.seconds_left for cell, row in rows.items()}
            return BuildProgress(tuple(rows.values()), self._matrix.seconds_left(now, estimates))

    def _note(self, event: StageStarted | StepFinished | CellEnded, now: float) -> None:
        cell = self._unfinished.get(event.cell)
        if cell is None:  # Another cell's wheel serves it, and it is still running.
            return
        if isinstance(event, StageStarted):
            self._start_stage(cell, event, now)
        elif isinstance(event, StepFinished):
            for compiling in self._compiling.values():
                compiling.add(event, now)
        else:
            del self._unfinished[cell.id]
            self._stages.pop(cell, None)
            self._compiling.pop(cell, None)
            self._matrix.end(cell, now, was_built=event.result == BUILT)

    def _start_stage(self, cell: Cell, event: StageStarted, now: float) -> None:
        self._matrix.start(cell, now)
        self._stages[cell] = event.stage
        ended = self._compiling.pop(cell, None)
        if self._memory is None:
            return
        if event.stage == COMPILING:
            log = self._wheelhouse.log_of(cell)
            self._compiling[cell] = CompileProgress(event, log, self._memory.recall(cell), now)
        elif event.stage == FINISHING and ended:
            self._memory.note(cell, ended.as_past_build())
