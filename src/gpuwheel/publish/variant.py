"""Checks which variant may go to PyPI, where no label tells one from another.

`plan` loads this module, so it imports little.
"""

from collections.abc import Sequence

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.matrix.combining import why_not_combined
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi


def require_one_variant(cells: Sequence[Cell], settings: Settings) -> None:
    """Raise an error if PyPI would refuse a cell's tag, or two cells would share a name there."""
    first_cells: dict[object, Cell] = {}
    for cell in cells:
        target = for_pypi(cell, settings.publish)
        own = settings.for_cell(cell)
        if not target:
            continue
        if not own.manylinux and cell.platform is not Platform.WIN_AMD64:
            where = own.where("manylinux")
            raise UsageError(
                f"PyPI refuses the tag {cell.platform}, which {cell.id} would get{where}",
                "Remove `manylinux = false`, or send only the sdist with `wheels = false`.",
            )
        if settings.combine:  # The cells are meant to share one wheel.
            continue
        first = first_cells.setdefault((cell.python, cell.platform), cell)
        if first is not cell:
            fix = (
                "Let the target select one variant, "
                'as in select = { torch = "2.11", cuda = "13.0" }.'
            )
            if not (why_not_combined(first) or why_not_combined(cell)):
                fix += "\nOr set `combine = true`, which puts all of them in one wheel."
            raise UsageError(
                f"{first.id} and {cell.id} would have the same name on PyPI, "
                f"which takes no label{target.where('to')}",
                fix,
            )


def other_cuda(cell: Cell) -> str | None:
    """Return why the cell's wheel does not suit the torch that installers get from PyPI, if so."""
    if cell.accelerator.kind == "cpu":
        return None
    for torch in (cell.torch, *cell.also_torches):
        facts = compat.torch_facts(torch) if torch else None
        if not facts:
            continue
        on_pypi = Accelerator("cuda", facts.pypi_cuda)
        if (cell.torch_build or cell.accelerator) != on_pypi:
            return (
                f"{cell.id} is for {cell.accelerator.title}, "
                f"but PyPI's torch {torch} is for {on_pypi.title}"
            )
    return None
