"""Reads one wheel for `inspect`, without running its code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.combined import Build, contents_of, weights, wheel_of
from gpuwheel.wheels.wheel import Wheel, read_wheel


@dataclass(frozen=True)
class InspectedBuild:
    """One build of a combined wheel."""

    build: Build
    weight: int  # The wheel would be this many bytes smaller without it.
    # The binaries that it loads have the paths at which they are stored in the wheel.
    binaries: Sequence[Binary]


@dataclass(frozen=True)
class InspectReport:
    """What one wheel requires, and which binaries it holds."""

    name: str
    size: int
    requires: Sequence[str]
    binaries: Sequence[Binary]
    builds: Sequence[InspectedBuild]  # Only a combined wheel has any.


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
    return InspectReport(str(wheel.name), wheel.size, requires, wheel.binaries, _builds_of(wheel))


def _builds_of(wheel: Wheel) -> list[InspectedBuild]:
    contents = contents_of(wheel)
    if contents is None:
        return []
    by_build = weights(wheel, contents)
    by_path = {str(binary.path): binary for binary in wheel.binaries}
    builds = []
    for build in contents.builds:
        binaries = []
        for binary in wheel_of(wheel, contents, build).binaries:
            usual_path = str(binary.path)
            binaries.append(by_path[build.files.get(usual_path) or usual_path])
        builds.append(InspectedBuild(build, by_build[build.name], binaries))
    return builds
