"""Estimates the time that a whole matrix still needs, from the cells that were built so far."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from gpuwheel.core.cell import Cell


class MatrixProgress:
    """Knows which cells wait, run or have ended, and how long the built ones took.

    A cell is *warm* if it starts after another Python of the same stack was built. It then reuses
    most steps, so warm and cold cells are timed apart.
    """

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._waiting = list(cells)
        self._running: dict[Cell, tuple[float, bool]] = {}  # Its start, and whether it is warm.
        self._built_stacks: set[object] = set()
        self._durations: dict[bool, list[float]] = defaultdict(list)

    def start(self, cell: Cell, now: float) -> None:
        """Note that work on a cell has started, unless that is known already."""
        if cell in self._waiting:
            self._waiting.remove(cell)
            self._running[cell] = (now, _stack(cell) in self._built_stacks)

    def end(self, cell: Cell, now: float, *, was_built: bool) -> None:
        """Note that a cell was built, has failed, or needs no build."""
        self.start(cell, now)
        started, is_warm = self._running.pop(cell)
        if was_built:
            self._built_stacks.add(_stack(cell))
            self._durations[is_warm].append(now - started)

    def seconds_left(self, now: float, own_estimates: Mapping[Cell, float | None]) -> float | None:
        """Return the time until all cells have ended, or None if any of them gives no basis."""
        if not self._running:
            return None
        lefts = []
        for cell, (started, is_warm) in self._running.items():
            left = own_estimates.get(cell)
            if left is None and self._durations[is_warm]:
                left = fmean(self._durations[is_warm]) - (now - started)
            if left is None or (left <= 0 and not self._waiting):
                return None
            lefts.append(max(left, 0))

        stacks = self._built_stacks | set(map(_stack, self._running))
        for cell in self._waiting:
            durations = self._durations[_stack(cell) in stacks]
            if not durations:
                return None
            lefts.append(fmean(durations))
            stacks.add(_stack(cell))
        return max(sum(lefts) / len(self._running), *lefts)


def _stack(cell: Cell) -> object:
    """Return all of a cell's axes but Python."""
    return cell.axis_values[1:]
