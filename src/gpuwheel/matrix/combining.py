"""Says which cells can go into a combined wheel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.units import count
from gpuwheel.settings.model import Settings

NO_TORCH = "it does not build against torch, by which a combined wheel chooses its build"


def why_not_combined(cell: Cell) -> str | None:
    """Return the reason why no combined wheel can hold the cell's build, if there is one."""
    if cell.torch is None:
        return NO_TORCH
    if cell.torch.nightly:
        return "it is for a nightly torch, which no requirement can admit beside releases"
    if compat.is_for_vendor_torch(cell):
        return "it is for a vendor's torch, which no requirement can admit beside releases"
    return None


def build_name(cell: Cell) -> str:
    """Return the name of the cell's build in a combined wheel, such as cu130-torch2.11."""
    return f"{cell.accelerator}-torch{cell.torch}"


def combining_problems(cells: Sequence[Cell], settings: Settings) -> Iterator[UsageError]:
    """Yield what keeps a matrix with `combine = true` from giving any combined wheel."""
    if cells and all(cell.torch is None for cell in cells):
        message = f"the project cannot be combined: {NO_TORCH}{settings.where('combine')}"
        yield UsageError(message, "Build without `combine`.")
    for cell in cells:
        own = settings.for_cell(cell)
        has_no_label = own.local_version is not None and not own.local_version.text
        if has_no_label and not why_not_combined(cell):
            yield UsageError(
                f"{cell.id} has no label, so its wheel would have the name of the combined "
                f"wheel{own.where('local_version')}",
                "Set `combine = false`, or give the cells labels, which the combined wheel drops.",
            )
            return


def combining_warnings(cells: Sequence[Cell]) -> Iterator[str]:
    """Yield a warning for each reason for which cells are left out of the combined wheels."""
    left_out = defaultdict(list)
    for cell in cells:
        reason = why_not_combined(cell)
        if reason:
            left_out[reason].append(cell)
    for reason, (first, *others) in left_out.items():
        which = f"{first.id} (and {count(len(others), 'other cell')})" if others else first.id
        yield f"no combined wheel will hold {which}: {reason}"
