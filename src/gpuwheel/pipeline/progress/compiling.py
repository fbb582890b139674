"""Follows a cell while its build backend runs, and says how much is done and how much is left."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from gpuwheel.compiler.server.session import WHOLE_COMPILE
from gpuwheel.core.events import COMPILING, CellProgress, StageStarted, StepFinished
from gpuwheel.pipeline.progress.build_log import BuildLog
from gpuwheel.pipeline.progress.memory import PastBuild

_LAST_STEPS = ("host", "host clang", WHOLE_COMPILE)  # Each of these writes an object file.
# CMake and meson compile such files to learn about the compiler.
_PROBE = re.compile(r"CMake\w+Compiler|/(CMakeScratch|CMakeTmp|meson-private)/")
_LEAST_SECONDS = 10
_LEAST_FILES = 3


class CompileProgress:
    """The files and steps that a cell has finished.

    Work is measured in the CPU seconds of steps, since one file may cost a hundred times another.
    """

    def __init__(self, stage: StageStarted, log: Path, past: PastBuild | None, now: float) -> None:
        self._cell = stage.cell
        self._files_of_part = stage.files
        self._log = BuildLog(log)
        self._past = past
        self._started = self._last_step = now
        self._costs: dict[str, float] = defaultdict(float)  # For each source, its steps so far.
        self._finished: list[str] = []  # A source is here once for each object made from it.
        self._compiled: set[str] = set()  # A step of each has really run, in this cell or another.

    def add(self, step: StepFinished, now: float) -> None:
        """Take in a step of any cell, since this one may be waiting to reuse it."""
        if _PROBE.search(step.source):
            return
        if not step.reused:
            self._compiled.add(step.source)
        if step.cell != self._cell:
            return
        self._last_step = now
        # The cost of a whole compile is not told, so such files count alike.
        self._costs[step.source] += 1 if step.step == WHOLE_COMPILE else step.cpu_seconds
        if step.step in _LAST_STEPS:
            self._finished.append(step.source)

    def as_past_build(self) -> PastBuild:
        """Return what is worth remembering, once the backend has made its wheel."""
        self._log.read()
        return PastBuild(len(self._finished), sum(self._costs.values()), self._announced())

    def progress(self, now: float) -> CellProgress:
        """Return the files that are done, with a total and a time left where they have a basis."""
        self._log.read()
        log, past, done = self._log, self._past_if_alike(), len(self._finished)
        state = CellProgress(self._cell, COMPILING, files_done=done)
        if self._files_of_part is not None:  # The log and the past tell of the whole cell.
            state, past = replace(state, files=max(self._files_of_part, done)), None
        elif log.ninja_total > log.listed:
            state = replace(state, files_done=log.ninja_done, files=log.ninja_total)
        elif log.percentage:
            state = replace(state, percentage=log.percentage)
        elif past and past.files != log.listed:
            state = replace(state, files=past.files, is_remembered=True)
        elif log.listed > done:
            state = replace(state, files=log.listed)

        whole_cost = past.cost if past else self._extrapolated_cost(state)
        return replace(state, seconds_left=self._seconds_left(whole_cost, now))

    def _announced(self) -> int:
        return self._log.listed or self._log.ninja_total

    def _past_if_alike(self) -> PastBuild | None:
        """Return the past build, unless this one has shown that it compiles other files."""
        past = self._past
        if past and len(self._finished) < past.files and self._announced() in (0, past.announced):
            return past
        return None

    def _extrapolated_cost(self, state: CellProgress) -> float:
        """Return the cost of all files if the rest are like the finished ones, or else 0."""
        if len(self._finished) < _LEAST_FILES:
            return 0
        finished_cost = sum(self._costs[source] for source in set(self._finished))
        if state.percentage:
            return finished_cost * 100 / state.percentage
        if state.files and state.files_done:
            return finished_cost * state.files / state.files_done
        return 0

    def _seconds_left(self, whole_cost: float, now: float) -> float | None:
        """Divide the work that is left by the pace so far.

        Files that came whole from the cache do not set the pace, or a resumed build would seem to
        be nearly done.
        """
        cost_left = whole_cost - sum(self._costs.values())
        compiled_cost = sum(self._costs.get(source, 0) for source in self._compiled)
        measured = self._last_step - self._started
        if cost_left <= 0 or measured < _LEAST_SECONDS:
            return None
        compiled_files = len(self._compiled.intersection(self._finished))
        if not compiled_cost or (compiled_files < _LEAST_FILES and compiled_cost < cost_left / 4):
            return None
        left = cost_left * measured / compiled_cost - (now - self._last_step)
        if left <= 0:  # The estimate has proved wrong.
            return None
        return left
