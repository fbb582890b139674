"""A file on its way out, and the protocol of the places that take it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.arch import Targets
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.ledger.copies import checked_copy
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.wheels.archive import own_name
from gpuwheel.wheels.gpu_code import targets_of

Values = Mapping[str, str]


@dataclass(frozen=True)
class Artifact:
    path: Path
    sha256: str
    recorded_wheel: RecordedWheel  # for an sdist or a sidecar, that of a wheel that it goes with
    suites: tuple[str, ...] = ()  # those that passed in every environment; none means untested
    tested_on: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return own_name(self.path)

    @property
    def is_wheel(self) -> bool:
        return self.path == self.recorded_wheel.path

    @property
    def targets(self) -> Targets:
        """From the binaries, whatever was asked of the build."""
        return targets_of(
            image for binary in self.recorded_wheel.wheel.binaries for image in binary.images
        )

    def checked(self) -> AbstractContextManager[Path]:
        """Return a private copy of the bytes that the gates saw. No target reads `path` itself."""
        return checked_copy(self.path, self.name, self.sha256)


def other_bytes(name: str, where: str, theirs: str, ours: str) -> GpuwheelError:
    return GpuwheelError(
        f"{where} already has other bytes as {name}: sha256 {theirs[:12]}, not {ours[:12]}",
        "A published file is never replaced. Raise the version or `build-number`, or pass --missing to leave it.",
    )
