"""Adds up a build's events into its `Timings`."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from gpuwheel.core.events import (
    CellEnded,
    CommandRan,
    Emit,
    Event,
    HeadersTrimmed,
    StageStarted,
    StepFinished,
)
from gpuwheel.pipeline.steps import shown_source
from gpuwheel.pipeline.timings.figures import Share, Stage, TimedStep, Timings, Trimming

_FIRST_STAGE = "reading the project"
# A step's name is its tool, and then any architecture, as in "ptxas sm_90a" or "clang gfx942".
_STEP_NAME = re.compile(r"(?P<tool>.*?)(?: (?:(?:compute|sm|lto)_|(?=gfx))(?P<arch>\S+))?", re.S)


@dataclass
class _Sum:
    cpu_seconds: float = 0.0
    saved_cpu_seconds: float = 0.0
    peak_memory: int = 0


class TimingLog:
    """An `Emit` that times stages and steps, and passes all events on."""

    def __init__(self, emit: Emit, started: float, *, keeps_steps: bool, reuse_saves: bool) -> None:
        """`started` is the command's `time.time()`. Reuse saves nothing under --verify-cache."""
        self._emit = emit
        self._started = started
        self._keeps_steps = keeps_steps
        self._reuse_saves = reuse_saves
        self._lock = threading.Lock()
        self._stages: list[Stage] = []
        self._open_stages: dict[str | None, tuple[str, float]] = {None: (_FIRST_STAGE, 0.0)}
        self._ended_cells: set[str] = set()
        self._steps: list[TimedStep] = []
        self._trimmed: list[HeadersTrimmed] = []
        self._whole = _Sum()
        self._cells: dict[str, _Sum] = defaultdict(_Sum)
        self._files: dict[str, _Sum] = defaultdict(_Sum)
        self._archs: dict[str, _Sum] = defaultdict(_Sum)
        self._tools: dict[str, _Sum] = defaultdict(_Sum)

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, StageStarted) and event.cell not in self._ended_cells:
                now = self._now()
                self._end_stage(None, now)
                self._end_stage(event.cell, now)
                self._open_stages[event.cell] = (event.stage, now)
            elif isinstance(event, CellEnded):
                self._ended_cells.add(event.cell)
                self._end_stage(event.cell, self._now())
            elif isinstance(event, CommandRan):
                self._add_command(event)
            elif isinstance(event, StepFinished) and event.reused and self._reuse_saves:
                for total in self._sums_of(event):
                    total.saved_cpu_seconds += event.cpu_seconds
            elif isinstance(event, HeadersTrimmed):
                self._trimmed.append(event)
        self._emit(event)

    def finish(self) -> Timings:
        """End the stages that are still open, and return the figures."""
        with self._lock:
            now = self._now()
            for cell in list(self._open_stages):
                self._end_stage(cell, now)
            return Timings(
                seconds=now,
                cpu_seconds=round(self._whole.cpu_seconds, 3),
                saved_cpu_seconds=round(self._whole.saved_cpu_seconds, 3),
                peak_memory=self._whole.peak_memory,
                trimmed=self._trimming(),
                cells=_shares(self._cells),
                files=_shares(self._files),
                archs=_shares(self._archs),
                tools=_shares(self._tools),
                stages=sorted(self._stages, key=lambda stage: stage.start),
                steps=sorted(self._steps, key=lambda step: step.start),
            )

    def _now(self) -> float:
        return round(time.time() - self._started, 3)

    def _end_stage(self, cell: str | None, now: float) -> None:
        if cell in self._open_stages:
            name, start = self._open_stages.pop(cell)
            self._stages.append(Stage(cell, name, start, round(now - start, 3)))

    def _add_command(self, command: CommandRan) -> None:
        for total in self._sums_of(command):
            total.cpu_seconds += command.cpu_seconds
            total.peak_memory = max(total.peak_memory, command.peak_memory)
        self._whole.peak_memory = max(self._whole.peak_memory, command.peak_memory_of_all)
        if self._keeps_steps:
            step = TimedStep(
                cell=command.cell,
                source=shown_source(command.source),
                step=command.step,
                start=round(command.started - self._started, 3),
                seconds=round(command.seconds, 3),
                cpu_seconds=round(command.cpu_seconds, 3),
                peak_memory=command.peak_memory,
                succeeded=command.succeeded,
            )
            self._steps.append(step)

    def _sums_of(self, event: CommandRan | StepFinished) -> list[_Sum]:
        """Return each sum that a step counts towards."""
        tool, arch = tool_and_arch(event.step)
        sums = [self._whole, self._files[shown_source(event.source)], self._tools[tool]]
        if event.cell:
            sums.append(self._cells[event.cell])
        if arch:
            sums.append(self._archs[arch])
        return sums

    def _trimming(self) -> Trimming:
        files = self._trimmed
        return Trimming(
            files=len(files),
            files_trimmed=sum(1 for file in files if file.headers_left_out),
            headers=sum(file.headers for file in files),
            headers_left_out=sum(file.headers_left_out for file in files),
            size=sum(file.size for file in files),
            size_left_out=sum(file.size_left_out for file in files),
        )


def tool_and_arch(step: str) -> tuple[str, str | None]:
    """Split the name of a step. The architecture is spelt as in JSON, such as "90a"."""
    match = _STEP_NAME.fullmatch(step)
    assert match  # The tool may be any text.
    return match["tool"], match["arch"]


def _shares(sums: Mapping[str, _Sum]) -> list[Share]:
    shares = []
    for name, total in sums.items():
        spent, saved = round(total.cpu_seconds, 3), round(total.saved_cpu_seconds, 3)
        shares.append(Share(name, spent, saved, total.peak_memory))
    return sorted(shares, key=lambda each: (-each.cpu_seconds, -each.saved_cpu_seconds, each.name))
