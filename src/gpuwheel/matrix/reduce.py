"""The ways in which a matrix needs fewer builds than it has combinations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python
from gpuwheel.matrix.resolve import Skipped

_SEARCH_BUDGET = 100_000  # cells looked at, before `cover` settles for the best that it has found


def collapse_pythons(cells: Sequence[Cell], first: Python | None, skipped: list[Skipped]) -> list[Cell]:
    """Keep the oldest Python of each group. Free-threaded Pythons have no stable ABI and stay apart."""
    groups = _groups(
        cells,
        lambda c: c if c.python.free_threaded or (first and c.python < first) else (c.axis_values[1:], c.targets),
    )
    kept = []
    for group in groups:
        oldest, *others = sorted(group, key=lambda cell: cell.python)
        kept.append(replace(oldest, also_pythons=tuple(cell.python for cell in others)))
        skipped += [Skipped(c, f"abi3: the wheel for Python {oldest.python} serves it", chosen=True) for c in others]
    return kept


def collapse_torches(cells: Sequence[Cell], skipped: list[Skipped]) -> list[Cell]:
    """Keep the oldest torch of each group."""
    kept = []
    for group in _groups(cells, lambda c: (c.python, c.accelerator, c.cxx11_abi, c.platform)):
        oldest, *others = sorted(group, key=lambda cell: cell.torch or 0)
        kept.append(replace(oldest, also_torches=tuple(cell.torch for cell in others if cell.torch)))
        reason = f"stable ABI: the wheel for torch {oldest.torch} serves it"
        skipped += [Skipped(cell, reason, chosen=True) for cell in others]
    return kept


def _groups(cells: Sequence[Cell], key: Callable[[Cell], object]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())


def cover(cells: Sequence[Cell], skipped: list[Skipped]) -> list[Cell]:
    """The fewest cells in which every axis value appears: set cover, by branch and bound over bit masks."""
    bits: dict[tuple[str, object], int] = {}
    masks = [sum(bits.setdefault(value, 1 << len(bits)) for value in cell.axis_values) for cell in cells]
    holders = {bit: [index for index, mask in enumerate(masks) if mask & bit] for bit in bits.values()}
    rarest_first = sorted(holders, key=lambda bit: len(holders[bit]))
    axes: dict[str, int] = defaultdict(int)
    for (axis, _), bit in bits.items():
        axes[axis] |= bit
    best = tuple(range(len(cells)))
    budget = _SEARCH_BUDGET

    def search(chosen: tuple[int, ...], missing: int) -> None:
        nonlocal best, budget
        if not missing:
            best = min(best, chosen, key=len)
            return
        at_least = len(chosen) + max((missing & axis).bit_count() for axis in axes.values())
        candidates = holders[next(bit for bit in rarest_first if bit & missing)]
        budget -= len(candidates)
        for rank, index in enumerate(sorted(candidates, key=lambda i: -(masks[i] & missing).bit_count())):
            if at_least >= len(best) or (rank and budget < 0):
                return
            search((*chosen, index), missing & ~masks[index])

    search((), sum(bits.values()))
    reason = 'reduce = "cover": other cells have each of its values'
    skipped += [Skipped(cell, reason, chosen=True) for index, cell in enumerate(cells) if index not in best]
    return [cells[index] for index in sorted(best)]
