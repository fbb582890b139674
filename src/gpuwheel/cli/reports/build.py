"""Tells what became of each cell of a build, as text and as JSON."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import click

from gpuwheel.build.wheelhouse import Built, CellOutcome, Failed
from gpuwheel.cli import output
from gpuwheel.cli.progress import Lines, shown_source, steps_json
from gpuwheel.cli.reports.findings import annotate, show_findings
from gpuwheel.compiler.server.session import Tally
from gpuwheel.core import units
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import shown_path


@dataclass
class BuildReport:
    cells: Sequence[Cell]
    progress: Lines
    exec_command: Sequence[str]  # `gpuwheel exec` with this build's source and settings
    _outcomes: dict[Cell, CellOutcome] = field(default_factory=dict)
    _servers: dict[Cell, Built] = field(
        default_factory=dict
    )  # for the cells that needed no wheel of their own

    def add(self, outcome: CellOutcome) -> None:
        self._outcomes[outcome.cell] = outcome
        if isinstance(outcome, Failed):
            self.progress.end_cell(outcome.cell, "failed", outcome.log)
            return
        self.progress.end_cell(outcome.cell, "built", outcome.log)
        for cell in outcome.serves:
            self._servers[cell] = outcome
            self.progress.end_cell(
                cell, f"needs no build: the wheel of {outcome.cell.id} serves it", None
            )

    @property
    def built(self) -> list[Built]:
        return [outcome for outcome in self._ended if isinstance(outcome, Built)]

    @property
    def failed(self) -> list[Failed]:
        """The failures that count. A cell that another's wheel serves need not have been started."""
        failures = [outcome for outcome in self._ended if isinstance(outcome, Failed)]
        return [failure for failure in failures if failure.cell not in self._servers]

    @property
    def unfinished(self) -> list[Cell]:
        return [
            cell for cell in self.cells if cell not in self._outcomes and cell not in self._servers
        ]

    @property
    def _ended(self) -> list[CellOutcome]:
        return [self._outcomes[cell] for cell in self.cells if cell in self._outcomes]

    def show(self, *, on_stderr: bool) -> None:
        for cell in self.unfinished:
            self.progress.show_explanation(cell)
        for built in self.built:
            show_findings(f"{built.cell.id}: ", built.findings)
        self._show_failures()
        counted: list[CellOutcome] = [*self.built, *self.failed]
        for outcome in counted:
            annotate(outcome.cell.id, outcome.findings)
        output.say("")
        header = ("cell", "wheel", "size", "time", "steps reused")
        output.show_table([header, *map(self._row, self.cells)], err=on_stderr)
        for built in self.built:
            for path in built.files:
                if path != built.wheel:
                    click.echo(output.as_text(f"for PyPI: {path.name}"), err=on_stderr)

    def _show_failures(self) -> None:
        """Show each cause once, since many cells may share one, such as a lost network."""
        by_cause = defaultdict(list)
        for failure in self.failed:
            by_cause[failure.error, failure.fix].append(failure)
        for first, *others in by_cause.values():
            headline, _, excerpt = first.error.partition("\n")
            cells = first.cell.id
            if others:
                cells += f" and {units.count(len(others), 'other cell')}"
            details = [excerpt, first.fix, f"The full log is {shown_path(first.log)}"]
            for failure in (first, *others):
                details += self._kept_lines(failure)
            output.fail(f"{cells}: {headline}", "\n".join(filter(None, details)))

    def _kept_lines(self, failure: Failed) -> list[str]:
        if not failure.kept:
            return []
        lines = [f"The tree of {failure.cell.id} is kept in {failure.kept}"]
        if failure.rejected:
            lines.append(f"The rejected wheel is {failure.rejected}")
        return [
            *lines,
            "To open a shell there, with the cell's tools:",
            f"  {self._shell_command(failure)}",
        ]

    def _shell_command(self, failure: Failed) -> str | None:
        if not failure.kept:
            return None
        # A .bashrc often puts the machine's own CUDA first on PATH.
        return shlex.join([*self.exec_command, "--kept", str(failure.kept), "--", "bash", "--norc"])

    def _row(self, cell: Cell) -> tuple[str, ...]:
        outcome = self._outcomes.get(cell)
        if cell in self._servers and not isinstance(outcome, Built):
            return cell.id, f"the wheel for Python {self._servers[cell].cell.python}", "", "", ""
        if outcome is None:
            return cell.id, "unfinished", "", "", _reused(self.progress.tallies[cell.id])
        time = units.duration(outcome.seconds)
        if isinstance(outcome, Failed):
            return cell.id, "FAILED", "", time, _reused(self.progress.tallies[cell.id])
        size = units.size(outcome.wheel.stat().st_size)
        return cell.id, outcome.wheel.name, size, time, _reused(outcome.tally)

    def to_json(self) -> dict[str, Any]:
        sdists = [str(built.sdist.path) for built in self.built if built.sdist]
        return {
            "wheels": [entry for built in self.built for entry in self._wheels_json(built)],
            "sdist": sdists[0] if sdists else None,
            "failed": [self._failed_json(failure) for failure in self.failed],
            "unfinished": [cell.id for cell in self.unfinished],
            "stopped": [{"cell": cell.id, **self._steps_so_far(cell)} for cell in self.unfinished],
        }

    def _wheels_json(self, built: Built) -> Iterator[dict[str, object]]:
        entry: dict[str, object] = {
            "cell": built.cell.id,
            "path": str(built.wheel),
            "sha256": built.sha256,
            "record": str(built.record),
            "log": str(built.log),
            "seconds": round(built.seconds, 1),
            "steps": steps_json(built.tally),
            "findings": list(map(asdict, built.findings)),
            "explanation": self._explanation(built.cell),
            "serves": [cell.id for cell in built.serves],
            "twin": False,
        }
        yield entry
        if twin := built.twin:
            yield entry | {
                "path": str(twin.wheel),
                "sha256": twin.sha256,
                "record": str(twin.record),
                "twin": True,
            }

    def _failed_json(self, failure: Failed) -> dict[str, object]:
        return {
            "cell": failure.cell.id,
            "error": failure.error,
            "fix": failure.fix,
            "log": str(failure.log),
            **self._steps_so_far(failure.cell),
            "kept": str(failure.kept) if failure.kept else None,
            "rejected": str(failure.rejected) if failure.rejected else None,
            "shell": self._shell_command(failure),
        }

    def _steps_so_far(self, cell: Cell) -> dict[str, object]:
        return {
            "steps": steps_json(self.progress.tallies[cell.id]),
            "explanation": self._explanation(cell),
        }

    def _explanation(self, cell: Cell) -> list[dict[str, object]]:
        return [
            {
                "source": shown_source(step.source),
                "step": step.step,
                "reused": step.reused,
                "reason": step.reason,
            }
            for step in self.progress.steps[cell.id]
        ]


def _reused(tally: Tally) -> str:
    return f"{tally.reused} of {tally.reused + tally.ran}"
