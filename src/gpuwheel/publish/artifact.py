"""A file to publish."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Torch
from gpuwheel.ledger.copies import checked_copy
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.wheels.archive import own_name
from gpuwheel.wheels.gpu_code import Image, targets_of

Values = Mapping[str, str]  # These are the values of a template's fields, such as {torch}.

TO_ADD_A_BUILD = (
    "A published file is never replaced. "
    "To add a torch or a CUDA to this version, raise `build-number` and release it again."
)


@dataclass(frozen=True)
class Artifact:
    """A wheel, an sdist, or a wheel's .metadata file."""

    path: Path
    sha256: str
    recorded_wheel: RecordedWheel  # For a file that is no wheel, this is a wheel that goes with it.
    suites: tuple[str, ...] = ()  # These passed in every environment. If empty, it is untested.
    tested_on: tuple[str, ...] = ()  # These name the GPUs on which those suites passed.

    @property
    def name(self) -> str:
        return own_name(self.path)

    @property
    def is_wheel(self) -> bool:
        return self.path == self.recorded_wheel.path

    @property
    def is_combined(self) -> bool:
        return self.is_wheel and self.cell is None

    @property
    def cell(self) -> Cell | None:
        """The cell of its wheel, or None if that is a combined wheel."""
        return None if self.recorded_wheel.contents else self.recorded_wheel.cell

    @property
    def pythons(self) -> list[str]:
        """The Pythons that its wheel is meant for, oldest first."""
        if self.cell:
            return [str(python) for python in (self.cell.python, *self.cell.also_pythons)]
        pythons = {cell.python for cell in self.recorded_wheel.stands_for()}
        return [str(python) for python in sorted(pythons)]

    @property
    def torches(self) -> list[str]:
        """The torches that its wheel is meant for, oldest first."""
        torches: set[Torch] = set()
        for cell in self.recorded_wheel.cells:
            torches.update(torch for torch in (cell.torch, *cell.also_torches) if torch)
        return [str(torch) for torch in sorted(torches)]

    @property
    def targets(self) -> Targets:
        """The GPU code that the binaries really hold, whatever was asked of the build."""
        images: list[Image] = []
        for binary in self.recorded_wheel.wheel.binaries:
            images += binary.images
        return targets_of(images)

    def checked(self) -> AbstractContextManager[Path]:
        """Return a private copy of the bytes that the gates saw. No target reads `path` itself."""
        return checked_copy(self.path, self.name, self.sha256)


def other_bytes(name: str, where: str, theirs: str, ours: str) -> GpuwheelError:
    """Return the error for a name that a target already has with different contents."""
    return GpuwheelError(
        f"{where} already has other bytes as {name}: sha256 {theirs[:12]}, not {ours[:12]}",
        "A published file is never replaced. Raise the version or `build-number`, "
        "or pass --missing to leave it.",
    )
