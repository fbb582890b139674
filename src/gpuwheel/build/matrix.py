"""Builds many cells side by side."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass

from gpuwheel.build.cell import CellBuild
from gpuwheel.build.first_wheel import Siblings
from gpuwheel.build.parts import CompiledPart
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, CellOutcome, Wheelhouse
from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python
from gpuwheel.matrix.shards import Shard
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.drop import drop_torch, drops_torches


@dataclass(frozen=True)
class BuildJob:
    """The cells to build in one place: on this machine, or in one container."""

    cells: Sequence[Cell]
    wheelhouse: Wheelhouse
    locks: Mapping[str, Mapping[str, Sequence[str]]]  # For each cell id, the pins of its tools.
    sdist_maker: Cell | None  # The one cell that also builds the sdist.
    keep_failed: bool
    part: Shard | None = None  # With one, the cells compile only that part, and make no wheels.

    def locks_of(self, cell: Cell) -> Mapping[str, Sequence[str]]:
        """Return the pins that the cell's tools must have."""
        return self.locks.get(cell.id, {})


# This is a cell, after the index of its job.
_Work = tuple[int, Cell]


def build_cells(run: Run, job: BuildJob) -> Iterator[CellOutcome | CompiledPart]:
    """Build the job's cells where this process runs, and yield each outcome as it is reached."""
    with closing(build_jobs([(run, job)])) as outcomes:
        for _, outcome in outcomes:
            yield outcome


def build_jobs(
    jobs: Sequence[tuple[Run, BuildJob]],
) -> Generator[tuple[int, CellOutcome | CompiledPart], None, None]:
    """Build the cells of several projects on one machine. Each outcome follows its job's index."""
    machine = jobs[0][0].machine
    siblings = [Siblings(job.cells, run.project.settings) for run, job in jobs]
    remaining: list[_Work] = []
    for index, (_, job) in enumerate(jobs):
        remaining += [(index, cell) for cell in job.cells]
    ordered = _torch_by_torch(remaining) if drops_torches() else _interleaved(remaining)
    dropping = threading.Lock()

    def build(index: int, cell: Cell) -> tuple[int, CellOutcome | CompiledPart | None]:
        run, job = jobs[index]
        outcome = _build_cell(run, job, cell, siblings[index])
        with dropping:
            remaining.remove((index, cell))
            store = ToolStore(machine.resources.tools, machine.host)
            drop_torch(store, cell, [other for _, other in remaining])
        return index, outcome

    with ThreadPoolExecutor(machine.resources.cells_at_once) as pool:
        try:
            for future in as_completed([pool.submit(build, *work) for work in ordered]):
                index, outcome = future.result()
                if outcome:
                    yield index, outcome
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            machine.host.cancel()
            raise


def _build_cell(
    run: Run, job: BuildJob, cell: Cell, siblings: Siblings
) -> CellOutcome | CompiledPart | None:
    """Return the cell's outcome, or None if an older Python's wheel serves it."""
    outcome = None
    try:
        if not siblings.is_served(cell):
            build = CellBuild(
                run, cell, job.wheelhouse, job.locks_of(cell), siblings, job.sdist_maker, job.part
            )
            outcome = build.outcome(keep_failed=job.keep_failed)
    except OSError as error:  # It arose around the build, as when the tree cannot be kept.
        outcome = job.wheelhouse.failure(cell, error, 0)
    finally:
        siblings.end(cell, outcome.serves if isinstance(outcome, Built) else ())
    return outcome


def _torch_by_torch(work: Sequence[_Work]) -> list[_Work]:
    """Order the cells so that few torches are on disk at a time."""

    def torch_and_python(each: _Work) -> tuple[str, str, Python]:
        _, cell = each
        return str(cell.torch), str(cell.torch_build), cell.python

    return sorted(work, key=torch_and_python)


def _interleaved(work: Sequence[_Work]) -> list[_Work]:
    """Order the cells so that unlike ones run together.

    Cells of one project that differ only in Python would just wait for the same compile steps.
    """
    groups: dict[object, list[_Work]] = defaultdict(list)
    for index, cell in work:
        all_but_python = cell.axis_values[1:]
        groups[index, all_but_python].append((index, cell))
    oldest_first = [sorted(group, key=lambda each: each[1].python) for group in groups.values()]
    ordered = []
    for row in itertools.zip_longest(*oldest_first):
        ordered += [each for each in row if each]
    return ordered
