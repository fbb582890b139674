"""Sorts labelled wheels into the groups that each give one combined wheel, and names those."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from gpuwheel.core.versions import Python
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.matrix.combining import build_name
from gpuwheel.wheels.archive import WheelName


@dataclass(frozen=True)
class Group:
    """The wheels of one project, version, Python and platform."""

    name: WheelName  # This is the combined wheel's.
    python: Python
    wheels: Sequence[RecordedWheel]  # The oldest torch comes first.


def groups_of(wheels: Sequence[RecordedWheel]) -> list[Group]:
    """Return a group for each Python that one of the wheels was built with.

    A wheel that serves later Pythons, as with abi3, is in their groups too.
    """
    releases = defaultdict(list)
    for wheel in wheels:
        name = wheel.wheel.name
        releases[name.distribution, Version(name.version.public), wheel.cell.platform].append(wheel)
    groups = []
    for _, of_release in sorted(releases.items()):
        for python in sorted({wheel.cell.python for wheel in of_release}):
            members = _serving(python, of_release)
            is_first = all(wheel.cell.python >= python for wheel in of_release)
            groups.append(Group(_name(members, python, is_first=is_first), python, members))
    return groups


def _serving(python: Python, wheels: Sequence[RecordedWheel]) -> list[RecordedWheel]:
    """Return the wheel of each build for this Python. Of several, the latest built is taken."""
    by_build = {}
    for wheel in sorted(wheels, key=_recency):
        if wheel.cell.python == python or (
            wheel.cell.python < python and wheel.wheel.name.installs_on(python)
        ):
            by_build[build_name(wheel.cell)] = wheel
    return sorted(by_build.values(), key=_order)


def _recency(wheel: RecordedWheel) -> tuple[object, ...]:
    return wheel.cell.python, wheel.build.time if wheel.build else "", wheel.path.name


def _order(wheel: RecordedWheel) -> tuple[object, ...]:
    accelerator = wheel.cell.accelerator
    return wheel.cell.torch, accelerator.kind, accelerator.version or ()


def _name(wheels: Sequence[RecordedWheel], python: Python, *, is_first: bool) -> WheelName:
    """Return the name without a label, whose tags are true of every build."""
    names = [wheel.wheel.name for wheel in wheels]
    name = max(names, key=_python_demand)
    serves_later_pythons = not name.abi.startswith("cp")
    if serves_later_pythons and not is_first:  # It must differ from an older Python's wheel.
        name = replace(name, python=f"{name.python[:2]}3{python.minor}")
    build_tags = {each.build for each in names}
    return replace(
        name,
        version=Version(name.version.public),
        spelling="",
        build=name.build if len(build_tags) == 1 else "",
        platform=max((each.platform for each in names), key=_platform_demand),
    )


def _python_demand(name: WheelName) -> tuple[object, ...]:
    """Order names by how few Pythons they install on."""
    return name.abi.startswith("cp"), name.abi != "none", name.oldest_python or Python(0)


def _platform_demand(tag: str) -> tuple[int, ...]:
    """Order platform tags by how new a glibc they ask for. A plain one promises the least."""
    if tag == "any":
        return (0,)
    versions = re.findall(r"manylinux_(\d+)_(\d+)", tag)
    return min(((1, int(major), int(minor)) for major, minor in versions), default=(2,))
