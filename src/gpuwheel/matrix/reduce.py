"""Reduces a matrix to fewer builds than it has combinations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python
from gpuwheel.matrix.resolve import Skipped

_SEARCH_BUDGET = 100_000  # cells looked at, before `cover` settles for the best that it has found


def collapse(
    cells: Sequence[Cell],
    abi3: bool | Python,
    stable_abi: bool,
    skipped: list[Skipped],
    *,
    is_abi_none: bool,
) -> list[Cell]:
    """Drop each cell that the wheel of an older Python or an older torch serves.

    The dropped cells are added to `skipped`, and each remaining cell lists what else it serves.
    """
    groups = defaultdict(list)
    for cell in cells:
        any_python = _shares_wheel_across_pythons(cell.python, abi3, is_abi_none=is_abi_none)
        python = None if any_python else cell.python
        torch = None if stable_abi else cell.torch
        rest = (cell.accelerator, cell.cxx11_abi, cell.platform, cell.toolkit, cell.targets)
        groups[python, torch, rest].append(cell)

    tag = "no Python ABI" if is_abi_none else "abi3"
    served: dict[Cell, list[Cell]] = {}
    for group in groups.values():
        built: list[Cell] = []
        for cell in sorted(group, key=lambda cell: (cell.torch, cell.python)):
            older = [other for other in built if other.python <= cell.python]
            if older:
                served[older[0]].append(cell)
                skipped.append(Skipped(cell, _why_served(cell, older[0], tag), is_deliberate=True))
            else:
                built.append(cell)
                served[cell] = []
    return [_serving(cell, served[cell]) for cell in cells if cell in served]


def _shares_wheel_across_pythons(python: Python, abi3: bool | Python, *, is_abi_none: bool) -> bool:
    # Free-threaded Pythons have no stable ABI, but they take a wheel that needs none.
    if python.free_threaded and not is_abi_none:
        return False
    if isinstance(abi3, Python):
        return python >= abi3
    return abi3


def _serving(cell: Cell, others: Sequence[Cell]) -> Cell:
    pythons = {other.python for other in others if other.python != cell.python}
    torches = {other.torch for other in others if other.torch and other.torch != cell.torch}
    return replace(cell, also_pythons=tuple(sorted(pythons)), also_torches=tuple(sorted(torches)))


def _why_served(cell: Cell, older: Cell, tag: str) -> str:
    if cell.torch == older.torch:
        return f"{tag}: the wheel for Python {older.python} serves it"
    if cell.python == older.python:
        return f"stable ABI: the wheel for torch {older.torch} serves it"
    return (
        f"{tag} and stable ABI: "
        f"the wheel for Python {older.python} and torch {older.torch} serves it"
    )


def cover(cells: Sequence[Cell], skipped: list[Skipped]) -> list[Cell]:
    """Return the fewest cells in which every axis value appears. The others go to `skipped`."""
    kept = set(_SetCover(cells).solve())
    reason = 'reduce = "cover": other cells have each of its values'
    for index, cell in enumerate(cells):
        if index not in kept:
            skipped.append(Skipped(cell, reason, is_deliberate=True))
    return [cells[index] for index in sorted(kept)]


class _SetCover:
    """A search by branch and bound. Each axis value is one bit, and each cell is a mask of bits."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        bits: dict[tuple[str, object], int] = {}
        self._masks: list[int] = []
        self._axis_masks: dict[str, int] = defaultdict(int)
        self._cells_with: dict[int, list[int]] = defaultdict(list)
        for index, cell in enumerate(cells):
            mask = 0
            for axis, value in cell.axis_values:
                bit = bits.setdefault((axis, value), 1 << len(bits))
                mask |= bit
                self._axis_masks[axis] |= bit
                self._cells_with[bit].append(index)
            self._masks.append(mask)
        self._rarest_first = sorted(bits.values(), key=lambda bit: len(self._cells_with[bit]))
        self._best = tuple(range(len(cells)))
        self._budget = _SEARCH_BUDGET

    def solve(self) -> tuple[int, ...]:
        """Return the indexes of the smallest set of cells that was found."""
        self._search((), sum(self._rarest_first))
        return self._best

    def _search(self, chosen: tuple[int, ...], missing: int) -> None:
        if not missing:
            self._best = min(self._best, chosen, key=len)
            return
        # A cell has one value on each axis, so the axis that misses the most sets a lower bound.
        most_missing = max((missing & axis).bit_count() for axis in self._axis_masks.values())
        rarest = next(bit for bit in self._rarest_first if bit & missing)
        candidates = sorted(
            self._cells_with[rarest], key=lambda index: -(self._masks[index] & missing).bit_count()
        )
        self._budget -= len(candidates)
        for rank, index in enumerate(candidates):
            if len(chosen) + most_missing >= len(self._best):
                return
            if rank > 0 and self._budget < 0:  # from then on, only the best candidate is followed
                return
            self._search((*chosen, index), missing & ~self._masks[index])
