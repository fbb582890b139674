"""Shows a run as it goes: live rows on a terminal, plain lines elsewhere, and folded logs in CI."""

import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Self

import click

from gpuwheel import ci_service
from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.events import (
    BuildEnded,
    BuildProgress,
    BuildStarted,
    CellEnded,
    CellProgress,
    Event,
    Explanation,
    HeadersTrimmed,
    StageStarted,
    StepFinished,
)

_LINE_SECONDS = 45  # This leaves room for a busy machine to print a line in every minute.
_CELLS_IN_A_LINE = 3


class Progress:
    """The `Emit` of the commands that compile. Any thread may call it.

    Used as a context, and with no terminal, it prints a line at intervals until the build ends.
    """

    def __init__(self, line_seconds: float = _LINE_SECONDS) -> None:
        self._lock = threading.RLock()
        self._live: _LiveRows | None = None  # There are some only while a build has a terminal.
        self._line_seconds = line_seconds
        self._build_ended = threading.Event()
        self._status = _Status()

    def __enter__(self) -> Self:
        if not _is_interactive():
            threading.Thread(target=self._print_lines, daemon=True).start()
        return self

    def __exit__(self, *_error: object) -> None:
        self(BuildEnded())

    def _print_lines(self) -> None:
        started = time.monotonic()
        while not self._build_ended.wait(self._line_seconds):
            with self._lock:
                if not self._build_ended.is_set():
                    elapsed = units.duration(time.monotonic() - started)
                    output.say(f"after {elapsed}: {self._status.line()}")

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._status.note(event)
            if isinstance(event, BuildStarted) and _is_interactive():
                self._live = _LiveRows(self._status)
                self._live.start()
            elif isinstance(event, BuildEnded):
                self._build_ended.set()
                if self._live:
                    self._live.stop()
                    self._live = None
            elif isinstance(event, BuildProgress) and self._live:
                self._live.show_progress(event)
            elif isinstance(event, CellEnded):
                self._end_cell(event)
            elif isinstance(event, StageStarted | StepFinished) and self._live:
                self._live.advance(event)
            else:
                output.show_event(event)

    def _end_cell(self, event: CellEnded) -> None:
        if self._live:
            self._live.remove(event.cell)
        elif event.log and event.log.is_file():
            _fold(f"{event.cell}: log", event.log)
        show_explanation(event.cell, event.explanation)
        if event.result:
            output.say(f"{event.cell}: {event.result}")


def _is_interactive() -> bool:
    return sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"


def show_explanation(cell_id: str, explanation: Explanation) -> None:
    """Print, file by file, which headers were left out, and why each step ran or was reused."""
    by_source = defaultdict(list)
    for trimmed in explanation.trimmed:
        by_source[trimmed.source].append(_trimmed_line(trimmed))
    for step in explanation.steps:
        result = "reused" if step.reused else "ran"
        by_source[step.source].append(f"    {step.step:18} {result:7} {step.reason}")
    for source, lines in sorted(by_source.items()):
        output.say("\n".join([f"{cell_id}: {source}", *lines]))


def _trimmed_line(trimmed: HeadersTrimmed) -> str:
    name = "torch's headers"
    if not trimmed.headers_left_out:
        return f"    {name:18} {'kept':7} {trimmed.reason}"
    headers = f"{trimmed.headers_left_out} of {units.count(trimmed.headers, 'header')}"
    text = f"{units.size(trimmed.size_left_out)} of {units.size(trimmed.size)}"
    figures = f"left out {headers}, {text} of text"
    if trimmed.reason:
        figures += f": {trimmed.reason}"
    return f"    {name:18} {'trimmed':7} {figures}"


class _Status:
    """The latest that is known of the whole build."""

    def __init__(self) -> None:
        self.ended_cells: set[str] = set()
        self._cell_count = 0
        self._progress = BuildProgress((), None)

    def note(self, event: Event) -> None:
        """Take in an event."""
        if isinstance(event, BuildStarted):
            self._cell_count = event.cell_count
        elif isinstance(event, CellEnded):
            self.ended_cells.add(event.cell)
        elif isinstance(event, BuildProgress):
            self._progress = event

    def summary(self) -> str:
        """Return a text such as "2 of 8 cells done, about 5m left"."""
        text = f"{len(self.ended_cells)} of {self._cell_count} cells done"
        if self._cell_count > 1 and self._progress.seconds_left is not None:
            text += f", {_time_left(self._progress.seconds_left)}"
        return text

    def line(self) -> str:
        """Return the state of the build and of its first running cells, on one line."""
        running = [cell for cell in self._progress.cells if cell.cell not in self.ended_cells]
        if not running and not self.ended_cells:
            return "reading the project"
        parts = []
        if self._cell_count > 1 or not running:
            parts.append(self.summary())
        for cell in running[:_CELLS_IN_A_LINE]:
            parts.append(f"{cell.cell}: {_stage_text(cell)}")
        if len(running) > _CELLS_IN_A_LINE:
            parts.append(f"{len(running) - _CELLS_IN_A_LINE} more running")
        return "; ".join(parts)


def _stage_text(cell: CellProgress) -> str:
    """Return a text such as "compiling, 12 of 73 files, about 40m left"."""
    parts = [cell.stage]
    if cell.percentage is not None:
        parts.append(f"{cell.percentage}%")
    elif cell.files and cell.is_remembered:
        parts.append(f"{cell.files_done} of about {units.count(cell.files, 'file')}")
    elif cell.files:
        parts.append(f"{cell.files_done} of {units.count(cell.files, 'file')}")
    elif cell.files_done:
        parts.append(f"{units.count(cell.files_done, 'file')} done")
    if cell.seconds_left is not None:
        parts.append(_time_left(cell.seconds_left))
    return ", ".join(parts)


def _time_left(seconds: float) -> str:
    """Round an estimate, so that it does not look more exact than it is."""
    if seconds <= 50:
        return f"about {10 * math.ceil(seconds / 10)}s left"
    if seconds < 3570:
        return f"about {round(seconds / 60)}m left"
    return f"about {units.duration(600 * round(seconds / 600))} left"


class _LiveRows:
    """One row for the whole build, and one for each cell that is being built."""

    def __init__(self, status: _Status) -> None:
        from rich import progress  # It is slow to import.
        from rich.console import Console
        from rich.table import Column

        # A row is one text, so that a narrow terminal cuts off only its least important end.
        row = "{task.fields[cell]}  {task.fields[stage]}  {task.fields[steps]}"
        self._display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn(row, markup=False, table_column=Column(no_wrap=True, ratio=1)),
            expand=True,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._status = status
        self._ran: Counter[str] = Counter()
        self._reused: Counter[str] = Counter()
        self._rows: dict[str, progress.TaskID] = {}
        self._heading = self._display.add_task("", cell=self._status.summary(), stage="", steps="")

    def start(self) -> None:
        self._display.start()

    def stop(self) -> None:
        self._display.stop()

    def advance(self, event: StageStarted | StepFinished) -> None:
        """Bring the row of the event's cell up to date."""
        cell = event.cell
        if cell in self._status.ended_cells:
            return  # Another cell's wheel serves it, and it is still running.
        if cell not in self._rows:
            self._rows[cell] = self._display.add_task("", cell=cell, stage="", steps="")
        if isinstance(event, StageStarted):
            self._display.update(self._rows[cell], stage=event.stage)
            return
        if event.reused:
            self._reused[cell] += 1
        else:
            self._ran[cell] += 1
        counts = f"{self._ran[cell]} run, {self._reused[cell]} reused"
        last = output.as_text(f"{Path(event.source).name}: {event.step}")
        self._display.update(self._rows[cell], steps=f"{counts}  {last}")

    def show_progress(self, event: BuildProgress) -> None:
        """Show the files done and the time left."""
        self._display.update(self._heading, cell=self._status.summary())
        for cell in event.cells:
            if cell.cell in self._rows:
                text = _stage_text(cell).removeprefix(f"{cell.stage}, ")  # It must fit 80 columns.
                self._display.update(self._rows[cell.cell], stage=text)

    def remove(self, cell: str) -> None:
        """Take away the row of a cell that has ended."""
        if cell in self._rows:
            self._display.remove_task(self._rows.pop(cell))
        self._display.update(self._heading, cell=self._status.summary())


def _fold(title: str, log: Path) -> None:
    """Print `log` as a closed section, where the CI service has such a thing."""
    markers = ci_service.fold_markers(title)
    if not markers:
        return
    start, end = markers
    text = output.as_text(log.read_text(errors="replace"))
    click.echo(f"{start}\n{text}\n{end}", err=True, color=True)
