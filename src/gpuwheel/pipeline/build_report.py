"""What became of each cell of a build."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.build.wheelhouse import Built, CellOutcome, Failed
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import OutOfTime
from gpuwheel.core.events import BUILT, CellEnded, Explanation
from gpuwheel.ledger.builds import BuildRecord
from gpuwheel.pipeline.combine import CombineReport
from gpuwheel.pipeline.missing import warn_if_always_missing
from gpuwheel.pipeline.options import CompileOptions
from gpuwheel.pipeline.request import Request
from gpuwheel.pipeline.steps import StepCounts, StepLog
from gpuwheel.pipeline.timings.figures import Timings
from gpuwheel.settings.model import Settings


@dataclass(frozen=True)
class BuildReport:
    """The result of `build`. Each of its lists is in the order of the plan."""

    cells: Sequence[Cell]
    built: Sequence[Built]
    failed: Sequence[Failed]
    unfinished: Sequence[Cell]
    later_cells_served: Mapping[
        Cell, Cell
    ]  # For a cell that needed no wheel, the cell whose wheel it uses.
    steps: Mapping[Cell, StepCounts]
    explanations: Mapping[Cell, Explanation]
    stopped_by: OutOfTime | KeyboardInterrupt | None
    unlike_their_records: Sequence[Path]  # The wheels that --locked did not reproduce.
    could_use_stable_abi: bool
    exec_command: Sequence[str]  # `gpuwheel exec`, with this build's source and settings.
    timings: Timings
    timings_page: Path | None = None  # The page that --timings has written.
    was_to_combine: bool = False
    combining: CombineReport = CombineReport()

    @property
    def results(self) -> dict[str, str]:
        """What became of each cell, in a word or two, by its id."""
        results = {cell.id: "needed no build" for cell in self.cells}
        results |= {built.cell.id: BUILT for built in self.built}
        results |= {failure.cell.id: "failed" for failure in self.failed}
        results |= {cell.id: "unfinished" for cell in self.unfinished}
        return results

    @property
    def exit_status(self) -> int:
        """The status with which `build` ends."""
        if isinstance(self.stopped_by, OutOfTime):
            return self.stopped_by.exit_status
        return 1 if self.failed or self.stopped_by or self.combining.refused else 0

    @property
    def files(self) -> dict[Path, str]:
        """The sha256 of each wheel and sdist that was built."""
        files: dict[Path, str] = {}
        for built in self.built:
            files |= built.files
        for combined in self.combining.combined:
            files[combined.wheel] = combined.sha256
        return files

    def shell_command(self, failure: Failed) -> str | None:
        """Return the command that opens a shell in a failed cell's tree, if that was kept."""
        if not failure.kept:
            return None
        # A .bashrc often puts the machine's own CUDA first on PATH.
        return shlex.join([*self.exec_command, "--kept", str(failure.kept), "--", "bash", "--norc"])

    def pass_on_interruption(self) -> None:
        """Raise the Ctrl-C that stopped the build, which was held back until it was reported."""
        if isinstance(self.stopped_by, KeyboardInterrupt):
            raise self.stopped_by


class Outcomes:
    """Collects and announces the cells' outcomes while a build runs."""

    def __init__(self, cells: Sequence[Cell], steps: StepLog) -> None:
        self._cells = cells
        self._steps = steps
        self._outcomes: dict[Cell, CellOutcome] = {}
        self._served_by: dict[Cell, Cell] = {}

    def add(self, outcome: CellOutcome) -> None:
        """Note an outcome, and announce the end of each cell that it settles."""
        self._outcomes[outcome.cell] = outcome
        if isinstance(outcome, Failed):
            # The whole error comes with the report, which may be hours away.
            headline = outcome.error.partition("\n")[0]
            self._announce(outcome.cell, f"failed: {headline}", outcome.log)
            return
        self._announce(outcome.cell, BUILT, outcome.log)
        for cell in outcome.serves:
            self._served_by[cell] = outcome.cell
            self._announce(cell, f"needs no build: the wheel of {outcome.cell.id} serves it", None)

    def has(self, cell: Cell) -> bool:
        """Whether the cell was built, or has failed."""
        return cell in self._outcomes

    @property
    def built(self) -> list[Built]:
        """The cells that have delivered a wheel so far."""
        return [outcome for outcome in self._outcomes.values() if isinstance(outcome, Built)]

    def _announce(self, cell: Cell, result: str, log: Path | None) -> None:
        self._steps(CellEnded(cell.id, result, log, self._steps.explanation(cell.id)))

    def report(
        self,
        request: Request,
        compiling: CompileOptions,
        records: Mapping[str, BuildRecord],
        stopped_by: OutOfTime | KeyboardInterrupt | None,
        timings: Timings,
    ) -> BuildReport:
        """Return the report of the build as it stands."""
        built, failed, unfinished = [], [], []
        counts = {cell: self._steps.counts(cell.id) for cell in self._cells}
        for cell in self._cells:
            outcome = self._outcomes.get(cell)
            if isinstance(outcome, Built):
                built.append(outcome)
                counts[cell] = StepCounts.of(outcome.tally)  # This leaves out failed attempts.
            elif cell in self._served_by:
                continue  # It need not have been started, so a failure does not count.
            elif outcome:
                failed.append(outcome)
            else:
                unfinished.append(cell)
        warn_if_always_missing(request, {each.cell: each.wheel for each in built}, self._steps)
        return BuildReport(
            cells=self._cells,
            built=built,
            failed=failed,
            unfinished=unfinished,
            later_cells_served=self._served_by,
            steps=counts,
            explanations={cell: self._steps.explanation(cell.id) for cell in self._cells},
            stopped_by=stopped_by,
            unlike_their_records=_unlike_their_records(built, records),
            could_use_stable_abi=_could_use_stable_abi(request.settings, built),
            exec_command=_exec_command(request, compiling),
            timings=timings,
            was_to_combine=request.settings.combine,
        )


def _unlike_their_records(built: Sequence[Built], records: Mapping[str, BuildRecord]) -> list[Path]:
    wheels = []
    for each in built:
        record = records.get(each.cell.id)
        if record and record.sha256 not in each.files.values():
            wheels.append(each.wheel)
    return wheels


def _could_use_stable_abi(settings: Settings, built: Sequence[Built]) -> bool:
    """Whether `stable-abi = true` would let one wheel serve several of these torches.

    A build cannot merge torches by itself, since that changes a wheel's name and its place in an
    index.
    """
    if settings.stable_abi or "stable_abi" in settings.places or len(settings.torch) < 2:
        return False
    with_torch = [each for each in built if each.cell.torch]
    return bool(with_torch) and all(each.uses_stable_abi for each in with_torch)


def _exec_command(request: Request, compiling: CompileOptions) -> list[str]:
    """Return the start of a command that gives `exec` the source and the settings of this build."""
    project = request.project_options
    words = ["gpuwheel", "exec"]
    if project.source:
        words.append(project.source)
    single = {
        "--config": project.config,
        "--profile": project.profile,
        "--match": request.cell_options.match,
        "--cache-dir": compiling.cache_dir,
    }
    for flag, value in single.items():
        if value:
            words.append(f"{flag}={value}")
    repeated = {
        "--python": project.python,
        "--torch": project.torch if request.settings.torch else (),
        "--cuda": project.cuda,
        "--rocm": project.rocm,
        "--arch": project.arch,
        "--env": project.env,
        "--set": project.assignments,
    }
    for flag, values in repeated.items():
        words += [f"{flag}={value}" for value in values]
    if request.cell_options.offline:
        words.append("--offline")
    return words
