"""Reads one wheel for `inspect`, without running its code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.wheel import read_wheel


@dataclass(frozen=True)
class InspectReport:
    """What one wheel requires, and which binaries it holds."""

    name: str
    size: int
    requires: Sequence[str]
    binaries: Sequence[Binary]


def inspect(path: Path) -> InspectReport:
    """Read the wheel at `path`, which may also be a folder that holds exactly one wheel."""
    paths = find_wheels([path])
    if len(paths) > 1:
        raise UsageError(f"{path} holds {len(paths)} wheels", f"Name one, such as {paths[0]}")
    wheel = read_wheel(paths[0])
    if wheel.name.variant:
        # The requirements of a variant wheel can have markers that `packaging` cannot parse.
        requires = wheel.requirement_lines
    else:
        requires = [str(requirement) for requirement in wheel.requirements]
    return InspectReport(str(wheel.name), wheel.size, requires, wheel.binaries)
