"""Builds many cells side by side, on this machine and in containers."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from pathlib import Path

from gpuwheel.build.cell import CellBuild
from gpuwheel.build.container.inside import Inside, Reopen
from gpuwheel.build.container.places import Places
from gpuwheel.build.first_wheel import Siblings
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, CellOutcome, Wheelhouse
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.matrix import shards
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.drop import drop_torch, drops_torches

Locks = Mapping[str, Mapping[str, Sequence[str]]]  # for each cell id, the pins of its tools


def build_cells(
    run: Run, places: Places, out: Path, locks: Locks, reopen: Reopen
) -> Generator[CellOutcome, None, None]:
    """Yield each cell's outcome as it is reached. One place works at a time, since each counts on all the memory."""
    wheelhouse = Wheelhouse(out)
    sdist_maker = shards.sdist_maker(
        [cell for group in places.values() for cell in group], run.project.settings
    )
    for container, group in places.items():
        if container is None:
            yield from _build_here(run, group, wheelhouse, locks, sdist_maker)
            continue
        by_image = defaultdict(list)  # records may name several contents of one image
        for cell in group:
            by_image[tuple(locks.get(cell.id, {}).get("image", ()))].append(cell)
        for locked, some in by_image.items():
            prepare = partial(Inside.prepare, run, reopen, container, some, locked)
            yield from _build_inside(prepare, some, wheelhouse, locks, sdist_maker)


def _build_inside(
    prepare: Callable[[], Inside],
    cells: Sequence[Cell],
    out: Wheelhouse,
    locks: Locks,
    sdist_maker: Cell | None,
) -> Iterator[CellOutcome]:
    """If the container fails, that is the outcome of the cells that it has not finished."""
    waiting, started = list(cells), time.monotonic()
    try:
        for cell in cells:
            out.start_log(cell)
        inside = prepare()
        locks = {cell.id: {**locks.get(cell.id, {}), "image": inside.pins} for cell in cells}
        work = partial(
            _build_here, cells=cells, wheelhouse=out, locks=locks, sdist_maker=sdist_maker
        )
        with closing(inside.results(work, [out.folder])) as outcomes:
            for outcome in outcomes:
                ended = (
                    (outcome.cell, *outcome.serves)
                    if isinstance(outcome, Built)
                    else (outcome.cell,)
                )
                waiting = [cell for cell in waiting if cell not in ended]
                out.remember(outcome)
                yield outcome
    except (GpuwheelError, OSError) as error:
        yield from (out.failure(cell, error, time.monotonic() - started) for cell in waiting)
    except Exception as error:
        yield from (out.crash(cell, error, time.monotonic() - started) for cell in waiting)


def _build_here(
    run: Run, cells: Sequence[Cell], wheelhouse: Wheelhouse, locks: Locks, sdist_maker: Cell | None
) -> Iterator[CellOutcome]:
    siblings = Siblings(cells, run.project.settings)
    ordered = _torch_by_torch(cells) if drops_torches() else _interleaved(cells)
    remaining, dropping = set(cells), threading.Lock()

    def build(cell: Cell) -> CellOutcome | None:
        outcome = None
        try:
            if not siblings.is_served(cell):
                outcome = CellBuild(
                    run, cell, wheelhouse, locks.get(cell.id, {}), siblings, sdist_maker
                ).outcome()
        except OSError as error:  # around the build, as when its tree cannot be kept
            outcome = wheelhouse.failure(cell, error, 0)
        finally:
            siblings.end(cell, outcome.serves if isinstance(outcome, Built) else ())
        with dropping:
            remaining.remove(cell)
            drop_torch(ToolStore(run.machine.resources.tools, run.machine.host), cell, remaining)
        return outcome

    with ThreadPoolExecutor(run.machine.resources.cells_at_once) as pool:
        try:
            for future in as_completed([pool.submit(build, cell) for cell in ordered]):
                if outcome := future.result():
                    yield outcome
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            run.machine.host.cancel()
            raise


def _torch_by_torch(cells: Sequence[Cell]) -> list[Cell]:
    """Order the cells so that few torches are on disk at a time."""
    return sorted(cells, key=lambda cell: (str(cell.torch), str(cell.torch_build), cell.python))


def _interleaved(cells: Sequence[Cell]) -> list[Cell]:
    """Cells that differ only in Python would wait for the same steps, so unlike ones go together."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.axis_values[1:]].append(cell)
    oldest_first = [sorted(group, key=lambda cell: cell.python) for group in groups.values()]
    return [cell for row in itertools.zip_longest(*oldest_first) for cell in row if cell]
