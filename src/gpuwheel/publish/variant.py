"""Which variant may go to PyPI, where no label tells one from another. `plan` loads this, so it imports little."""

from collections.abc import Sequence

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi


def require_one_variant(cells: Sequence[Cell], settings: Settings) -> None:
    first: dict[object, Cell] = {}
    for cell in cells:
        target = for_pypi(cell, settings.publish)
        own = settings.for_cell(cell)
        if target and not own.manylinux and cell.platform is not Platform.WIN_AMD64:
            raise UsageError(
                f"PyPI refuses the tag {cell.platform}, which {cell.id} would get{own.where('manylinux')}",
                "Remove `manylinux = false`, or send only the sdist with `wheels = false`.",
            )
        if target and (other := first.setdefault((cell.python, cell.platform), cell)) is not cell:
            raise UsageError(
                f"{other.id} and {cell.id} would have the same name on PyPI, which takes no label{target.where('to')}",
                'Let the target select one variant, as in select = { torch = "2.11", cuda = "13.0" }.',
            )


def other_cuda(cell: Cell) -> str | None:
    """Why the cell's wheel does not suit the torch that an installer takes from PyPI along with it."""
    for torch in filter(None, (cell.torch, *cell.also_torches)):
        facts = compat.torch_facts(torch)
        if facts and cell.accelerator.kind != "cpu":
            theirs = Accelerator("cuda", facts.pypi_cuda)
            if (cell.torch_build or cell.accelerator) != theirs:
                return f"{cell.id} is for {cell.accelerator.title}, but PyPI's torch {torch} is for {theirs.title}"
    return None
