"""Shows a run as it goes: live rows on a terminal, plain lines elsewhere, and folded logs in CI."""

import os
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from gpuwheel.cli import output
from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.server.session import WHOLE_COMPILE, Tally
from gpuwheel.core.cell import Cell
from gpuwheel.core.events import Event, Failure, Notice, StageStarted, StepFinished


class Lines:
    """One line for each stage."""

    def __init__(self, *, explain: bool = False) -> None:
        self._lock = threading.RLock()
        self._explain = explain
        self.steps: dict[str, list[StepFinished]] = defaultdict(list)  # by cell, with --explain
        self.tallies: dict[str, Tally] = defaultdict(Tally)  # by cell, whether it finishes or not

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Notice | Failure):
                output.show_event(event)
                return
            if isinstance(event, StepFinished):
                self._count(event)
            self._advance(event)

    def _count(self, step: StepFinished) -> None:
        tally = self.tallies[step.cell]
        if step.step == WHOLE_COMPILE:
            tally.unsplit += 1
        elif step.reused:
            tally.reused += 1
        else:
            tally.ran += 1
        if self._explain:
            self.steps[step.cell].append(step)

    def show_explanation(self, cell: Cell) -> None:
        by_source = defaultdict(list)
        for step in self.steps[cell.id]:
            by_source[step.source].append(
                f"    {step.step:18} {'reused' if step.reused else 'ran':7} {step.reason}"
            )
        for source, lines in sorted(by_source.items()):
            output.say("\n".join([f"{cell.id}: {shown_source(source)}", *lines]))

    def _advance(self, event: StageStarted | StepFinished) -> None:
        if isinstance(event, StageStarted):
            output.say(f"{event.cell}: {event.stage}")

    def end_cell(self, cell: Cell, result: str, log: Path | None) -> None:
        with self._lock:
            if log and log.is_file():
                _fold(f"{cell.id}: log", log)
            self.show_explanation(cell)
            output.say(f"{cell.id}: {result}")


class _Live(Lines):
    """One row for each cell that is being built."""

    def __init__(self, total: int, *, explain: bool) -> None:
        from rich.console import Console  # slow to import
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        super().__init__(explain=explain)
        texts = (
            TextColumn(f"{{task.fields[{name}]}}", markup=False)
            for name in ("cell", "stage", "steps")
        )
        columns = (SpinnerColumn(), TimeElapsedColumn(), *texts)
        self.rows = Progress(
            *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
        )
        self._tasks = {
            "": self.rows.add_task("", cell=f"0 of {total} cells done", stage="", steps="")
        }
        self._done: set[str] = set()
        self._total = total

    def _advance(self, event: StageStarted | StepFinished) -> None:
        if event.cell in self._done:  # another's wheel serves it, and it is still running
            return
        if event.cell not in self._tasks:
            self._tasks[event.cell] = self.rows.add_task("", cell=event.cell, stage="", steps="")
        if isinstance(event, StageStarted):
            self.rows.update(self._tasks[event.cell], stage=event.stage)
        else:
            tally = self.tallies[event.cell]
            counts = f"{tally.ran + tally.unsplit} run, {tally.reused} reused"
            last = output.as_text(f"{Path(event.source).name}: {event.step}")
            self.rows.update(self._tasks[event.cell], steps=f"{counts}  {last}")

    def end_cell(self, cell: Cell, result: str, log: Path | None) -> None:
        with self._lock:
            if cell.id in self._tasks:
                self.rows.remove_task(self._tasks.pop(cell.id))
            self._done.add(cell.id)
            self.rows.update(self._tasks[""], cell=f"{len(self._done)} of {self._total} cells done")
            self.show_explanation(cell)
            output.say(f"{cell.id}: {result}")


@contextmanager
def showing_progress(cells: Sequence[Cell], *, explain: bool) -> Iterator[Lines]:
    if not sys.stderr.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        yield Lines(explain=explain)
        return
    live = _Live(len(cells), explain=explain)
    with live.rows:
        yield live


def shown_source(label: str) -> str:
    return label.removeprefix(f"{paths.SOURCE}/").removeprefix("/gpuwheel/")


def steps_json(tally: Tally) -> dict[str, int]:
    return {"ran": tally.ran, "reused": tally.reused, "unsplit": tally.unsplit}


def _fold(title: str, log: Path) -> None:
    """Print `log` as a closed section, where the CI service has such a thing."""
    if os.environ.get("GITHUB_ACTIONS"):
        start, end = f"::group::{title}", "::endgroup::"
    elif os.environ.get("TF_BUILD"):
        start, end = f"##[group]{title}", "##[endgroup]"
    elif os.environ.get("GITLAB_CI"):
        section = f"{int(time.time())}:{uuid.uuid4().hex}"
        start = f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}"
        end = f"\x1b[0Ksection_end:{section}\r\x1b[0K"
    else:
        return
    click.echo(
        f"{start}\n{output.as_text(log.read_text(errors='replace'))}\n{end}", err=True, color=True
    )
