"""Shows a run as it goes: live rows on a terminal, plain lines elsewhere, and folded logs in CI."""

import os
import sys
import threading
from collections import Counter, defaultdict
from pathlib import Path

import click

from gpuwheel import ci_service
from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.core.events import (
    BuildEnded,
    BuildStarted,
    CellEnded,
    Event,
    Explanation,
    HeadersTrimmed,
    StageStarted,
    StepFinished,
)


class Progress:
    """The `Emit` of the commands that compile. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._live: _LiveRows | None = None  # There are some only while a build has a terminal.

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, BuildStarted) and _is_interactive():
                self._live = _LiveRows(event.cell_count)
                self._live.start()
            elif isinstance(event, BuildEnded) and self._live:
                self._live.stop()
                self._live = None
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


class _LiveRows:
    """One row for the whole build, and one for each cell that is being built."""

    def __init__(self, total: int) -> None:
        from rich import progress  # It is slow to import.
        from rich.console import Console

        self._display = progress.Progress(
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[cell]}", markup=False),
            progress.TextColumn("{task.fields[stage]}", markup=False),
            progress.TextColumn("{task.fields[steps]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._total = total
        self._done: set[str] = set()
        self._ran: Counter[str] = Counter()
        self._reused: Counter[str] = Counter()
        self._rows: dict[str, progress.TaskID] = {}
        self._heading = self._display.add_task("", cell=self._summary(), stage="", steps="")

    def start(self) -> None:
        self._display.start()

    def stop(self) -> None:
        self._display.stop()

    def advance(self, event: StageStarted | StepFinished) -> None:
        """Bring the row of the event's cell up to date."""
        cell = event.cell
        if cell in self._done:  # Another cell's wheel serves it, and it is still running.
            return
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

    def remove(self, cell: str) -> None:
        """Take away the row of a cell that has ended."""
        if cell in self._rows:
            self._display.remove_task(self._rows.pop(cell))
        self._done.add(cell)
        self._display.update(self._heading, cell=self._summary())

    def _summary(self) -> str:
        return f"{len(self._done)} of {self._total} cells done"


def _fold(title: str, log: Path) -> None:
    """Print `log` as a closed section, where the CI service has such a thing."""
    markers = ci_service.fold_markers(title)
    if not markers:
        return
    start, end = markers
    text = output.as_text(log.read_text(errors="replace"))
    click.echo(f"{start}\n{text}\n{end}", err=True, color=True)
