"""Builds many cells side by side."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from gpuwheel.build.cell import CellBuild, Outcome, Wheelhouse
from gpuwheel.build.run import Run
from gpuwheel.core.cell import Cell
from gpuwheel.settings.targets import for_pypi

Locks = Mapping[str, Mapping[str, Sequence[str]]]  # for each cell id, the pins of its tools


def build_cells(run: Run, cells: Sequence[Cell], out: Path, locks: Locks) -> Generator[Outcome, None, None]:
    """Yield each cell's outcome as it is reached."""
    wheelhouse = Wheelhouse(out)
    sdist_maker = next((cell for cell in cells if for_pypi(cell, run.settings.publish, with_sdist=True)), None)

    def build(cell: Cell) -> Outcome:
        return CellBuild(run, cell, wheelhouse, locks.get(cell.id, {}), with_sdist=cell is sdist_maker).outcome()

    with ThreadPoolExecutor(run.resources.cells_at_once) as pool:
        try:
            for future in as_completed([pool.submit(build, cell) for cell in _interleaved(cells)]):
                yield future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            run.host.cancel()
            raise


def _interleaved(cells: Sequence[Cell]) -> list[Cell]:
    """Cells that differ only in Python would wait for the same steps, so unlike ones go together."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.axis_values[1:]].append(cell)
    return [cell for row in itertools.zip_longest(*groups.values()) for cell in row if cell]
