"""The ways in which a matrix needs fewer builds than it has combinations."""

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
    """Keep only the cells that the wheel of an older Python (abi3) or an older torch (stable ABI) does not serve."""
    groups = defaultdict(list)
    for cell in cells:
        # Free-threaded Pythons have no stable ABI, but they take a wheel that needs none.
        fits_abi = is_abi_none or not cell.python.free_threaded
        any_python = abi3 and fits_abi and (abi3 is True or cell.python >= abi3)
        python, torch = None if any_python else cell.python, None if stable_abi else cell.torch
        groups[
            python,
            torch,
            cell.accelerator,
            cell.cxx11_abi,
            cell.platform,
            cell.toolkit,
            cell.targets,
        ].append(cell)

    tag = "no Python ABI" if is_abi_none else "abi3"
    served: dict[Cell, list[Cell]] = {}
    for group in groups.values():
        built: list[Cell] = []
        for cell in sorted(group, key=lambda cell: (cell.torch, cell.python)):
            if older := next((other for other in built if other.python <= cell.python), None):
                served[older].append(cell)
                skipped.append(Skipped(cell, _why_served(cell, older, tag), chosen=True))
            else:
                built.append(cell)
                served[cell] = []
    return [
        replace(
            cell,
            also_pythons=tuple(sorted({other.python for other in served[cell]} - {cell.python})),
            also_torches=tuple(
                sorted({o.torch for o in served[cell] if o.torch and o.torch != cell.torch})
            ),
        )
        for cell in cells
        if cell in served
    ]


def _why_served(cell: Cell, older: Cell, tag: str) -> str:
    if cell.torch == older.torch:
        return f"{tag}: the wheel for Python {older.python} serves it"
    if cell.python == older.python:
        return f"stable ABI: the wheel for torch {older.torch} serves it"
    return f"{tag} and stable ABI: the wheel for Python {older.python} and torch {older.torch} serves it"


def cover(cells: Sequence[Cell], skipped: list[Skipped]) -> list[Cell]:
    """The fewest cells in which every axis value appears: set cover, by branch and bound over bit masks."""
    bits: dict[tuple[str, object], int] = {}
    masks = [
        sum(bits.setdefault(value, 1 << len(bits)) for value in cell.axis_values) for cell in cells
    ]
    holders = {
        bit: [index for index, mask in enumerate(masks) if mask & bit] for bit in bits.values()
    }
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
        for rank, index in enumerate(
            sorted(candidates, key=lambda i: -(masks[i] & missing).bit_count())
        ):
            if at_least >= len(best) or (rank and budget < 0):
                return
            search((*chosen, index), missing & ~masks[index])

    search((), sum(bits.values()))
    reason = 'reduce = "cover": other cells have each of its values'
    skipped += [
        Skipped(cell, reason, chosen=True) for index, cell in enumerate(cells) if index not in best
    ]
    return [cells[index] for index in sorted(best)]
