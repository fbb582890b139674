"""A run is one project on one machine: all that the cells of a `build` or an `exec` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.build.machine import Machine
from gpuwheel.build.project import PreparedProject
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice


@dataclass(frozen=True)
class Run:
    """A project, and the machine that builds it."""

    machine: Machine
    project: PreparedProject
    # For each cell id, these wheels of the same fleet take the place of those on the package index.
    needed_wheels: Mapping[str, Sequence[Path]] = field(default_factory=dict)


def buildable(cells: Sequence[Cell], emit: Emit) -> list[Cell]:
    """Return the cells for this machine. The others are for other machines of the same matrix."""
    here = Platform.current()
    ours = [cell for cell in cells if cell.platform is here]
    if not ours:
        name = here or "unsupported"
        raise UsageError(f"there is nothing to build: no cell is for this machine ({name})")
    if here is Platform.WIN_AMD64:
        text = "building on Windows is experimental, and reuses no compile step"
        emit(Notice(text, warning=True))
    others = len(cells) - len(ours)
    if others:
        emit(Notice(f"leaving out the cells for other platforms: {others} of {len(cells)}"))
    return ours
