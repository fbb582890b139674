"""Builds many cells side by side."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from gpuwheel.build.cell import CellBuild
from gpuwheel.build.first_wheel import Siblings
from gpuwheel.build.parts import CompiledPart
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, CellOutcome, Wheelhouse
from gpuwheel.core.cell import Cell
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


def build_cells(run: Run, job: BuildJob) -> Iterator[CellOutcome | CompiledPart]:
    """Build the job's cells where this process runs, and yield each outcome as it is reached."""
    machine = run.machine
    siblings = Siblings(job.cells, run.project.settings)
    ordered = _torch_by_torch(job.cells) if drops_torches() else _interleaved(job.cells)
    remaining, dropping = set(job.cells), threading.Lock()

    def build(cell: Cell) -> CellOutcome | CompiledPart | None:
        outcome = _build_cell(run, job, cell, siblings)
        with dropping:
            remaining.remove(cell)
            drop_torch(ToolStore(machine.resources.tools, machine.host), cell, remaining)
        return outcome

    with ThreadPoolExecutor(machine.resources.cells_at_once) as pool:
        try:
            for future in as_completed([pool.submit(build, cell) for cell in ordered]):
                outcome = future.result()
                if outcome:
                    yield outcome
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


def _torch_by_torch(cells: Sequence[Cell]) -> list[Cell]:
    """Order the cells so that few torches are on disk at a time."""
    return sorted(cells, key=lambda cell: (str(cell.torch), str(cell.torch_build), cell.python))


def _interleaved(cells: Sequence[Cell]) -> list[Cell]:
    """Order the cells so that unlike ones run together.

    Cells that differ only in Python would just wait for the same compile steps.
    """
    groups = defaultdict(list)
    for cell in cells:
        all_but_python = cell.axis_values[1:]
        groups[all_but_python].append(cell)
    oldest_first = [sorted(group, key=lambda cell: cell.python) for group in groups.values()]
    ordered = []
    for row in itertools.zip_longest(*oldest_first):
        ordered += [cell for cell in row if cell]
    return ordered
