"""Finds out from a wheel's tags that it serves later Pythons, where the plan could not know."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python
from gpuwheel.settings.model import Settings
from gpuwheel.wheels.archive import WheelName


class Siblings:
    """The cells that differ only in Python, and which of them another's wheel has served.

    The oldest Python's wheel is the one that counts, whichever cell finishes first, so that each
    run gives the same bytes. A cell may wait for older siblings, so those must be started first.
    """

    def __init__(self, cells: Sequence[Cell], settings: Settings) -> None:
        self._settings = settings
        self._groups: dict[object, list[Cell]] = defaultdict(list)
        for cell in sorted(cells, key=lambda cell: cell.python):
            self._groups[_all_but_python(cell)].append(cell)
        self._ended = {cell: threading.Event() for cell in cells}
        self._served: set[Cell] = set()

    def later_cells_served(self, cell: Cell, wheel: WheelName) -> list[Cell]:
        """Return the later siblings of `cell` whose Pythons can install its wheel."""
        siblings = self._siblings(cell)
        later = siblings[siblings.index(cell) + 1 :]
        unserved = [other for other in later if not self.is_served(other)]
        return [other for other in unserved if wheel.installs_on(other.python)]

    def wait_for_older(self, cell: Cell, wheel: WheelName) -> None:
        """Wait for the older siblings of `cell`, unless `wheel` is for one Python only."""
        if wheel.abi.startswith("cp"):
            return
        siblings = self._siblings(cell)
        for older in siblings[: siblings.index(cell)]:
            self._ended[older].wait()

    def is_served(self, cell: Cell) -> bool:
        """Whether an older Python's wheel serves `cell`."""
        return cell in self._served

    def end(self, cell: Cell, served: Sequence[Cell]) -> None:
        """Note that `cell` has ended in any way, and for which cells it has delivered a wheel."""
        self._served.update(served)
        self._ended[cell].set()

    def _siblings(self, cell: Cell) -> list[Cell]:
        """Return the cells that differ from `cell` only in Python and have the same settings."""
        settings = self._settings
        if "abi3" in settings.places and settings.abi3 is not True:
            return [cell]  # The user has said which Pythons to build.
        own = settings.for_cell(cell)
        group = self._groups[_all_but_python(cell)]
        return [other for other in group if settings.for_cell(other) == own]


def with_served_pythons(cell: Cell, served: Sequence[Cell]) -> Cell:
    """Return `cell` as the plan would have had it, had it known that the wheel serves `served`."""
    pythons = set(cell.also_pythons)
    for other in served:
        pythons |= {other.python, *other.also_pythons}
    return replace(cell, also_pythons=tuple(sorted(pythons)))


def _all_but_python(cell: Cell) -> Cell:
    return replace(cell, python=Python(0), also_pythons=())
