"""The builds of a combined wheel"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PureWindowsPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.torch import future_series
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.libraries import cuda_libraries
from gpuwheel.core.versions import Release
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.combined import Build, Contents

# This ends names such as nvidia-cublas-cu12 and cupy-cuda12x.
_CUDA_SUFFIX = re.compile(r"-cu(?:da)?(\d\d)x?$")
_FIRST_CUDA_WITHOUT_SUFFIX = 13


@rule(
    "error",
    fix="Make the wheel again with `gpuwheel combine`, and do not edit or repair it afterwards.",
    whole_file=True,
)
def false_builds(checked: WheelUnderCheck) -> Iterator[str]:
    """The list of builds in a combined wheel is not true. A file is missing or lies outside the
    wheel, the tags or the requirements do not fit the builds, or the requirements would install
    the libraries of two CUDA major versions.
    """
    contents = checked.contents
    if contents is None:
        return
    for name, count in Counter(build.name for build in contents.builds).items():
        if count > 1:
            yield f"{count} builds are named {name}"
    yield from grouped(_file_faults(checked, contents))
    yield from _torch_faults(checked, contents)
    faults = []
    for build in contents.builds:
        for fault in _tag_faults(checked, build):
            faults.append((fault, build.name))
        for fault in _requirement_faults(checked, contents, build):
            faults.append((fault, build.name))
    yield from grouped(faults)


@rule(
    "error",
    fix="Add that torch to the matrix, and combine the wheels again. A version alone means the "
    "torch on PyPI; name another build of it as in `--torch 2.8.0+cu126`.",
    whole_file=True,
)
def missing_build(checked: WheelUnderCheck) -> Iterator[str]:
    """A combined wheel has no build for the torch given with `--torch`."""
    choice = checked.expectations.choice
    if checked.contents and choice and choice.build is None:
        names = ", ".join(build.name for build in checked.contents.builds)
        yield f"no build fits {choice.torch}; the wheel has {names}"


def _file_faults(checked: WheelUnderCheck, contents: Contents) -> Iterator[tuple[str, str]]:
    """Yield each fault with the path that has it."""
    needed = list(contents.added)
    usual_paths: list[str] = []
    for build in contents.builds:
        needed += filter(None, build.files.values())
        usual_paths += build.files
    for path in (*needed, *usual_paths):
        if _leads_out(path):
            yield "in the list of builds, but outside the wheel", path
    present = {member.info.filename for member in checked.wheel.members}
    for path in needed:
        if path not in present and not _leads_out(path):
            yield "in the list of builds, but not in the wheel", path


def _leads_out(path: str) -> bool:
    parsed = PureWindowsPath(path)  # This kind of path knows both separators, and drives.
    return bool(parsed.anchor) or ".." in parsed.parts


def _torch_faults(checked: WheelUnderCheck, contents: Contents) -> Iterator[str]:
    """Compare the torches that an installer allows with those that the loader accepts."""
    required = checked.torch_specifier
    if required is None:
        yield "the wheel does not require torch"
        return
    without_build = []
    excluded = []
    for release in _torches_to_try([required, *(build.torch for build in contents.builds)]):
        is_allowed = str(release) in required
        has_build = any(str(release) in build.torch for build in contents.builds)
        if is_allowed and not has_build:
            without_build.append(release)
        elif has_build and not is_allowed:
            excluded.append(release)
    if without_build:
        yield f"the wheel requires torch{required}, but has no build for {some(without_build)}"
    if excluded:
        yield f"the wheel has a build for torch {some(excluded)}, but requires torch{required}"


def _torches_to_try(specifiers: list[SpecifierSet]) -> list[Release]:
    """Return every released torch, and the first release of some later minor versions."""
    releases = set(compat.torch_releases())
    for specifier in specifiers:
        for series in future_series(specifier):
            releases.add(Release((*series.parts, 0)))
    return sorted(releases)


def _tag_faults(checked: WheelUnderCheck, build: Build) -> Iterator[str]:
    whole = checked.wheel.name
    own = WheelName.parse(build.wheel)
    for python in compat.known_pythons():
        if whole.installs_on(python) and not own.installs_on(python):
            yield f"built for {own.python}-{own.abi}, but the wheel installs on Python {python}"
            return


def _requirement_faults(
    checked: WheelUnderCheck, contents: Contents, build: Build
) -> Iterator[str]:
    """Compare what the labelled wheels required with what an installer takes for this build."""
    installed = _names(checked, checked.wheel.requirement_lines, build.extra)
    lacking = sorted(_names(checked, build.requires) - installed - {"torch"})
    if lacking:
        yield f"needs {some(lacking)}, which the wheel does not require"

    cuda = build.cell.cuda
    if cuda is None:
        return
    for other in contents.builds:  # A project may ask for another CUDA's package on purpose.
        if other.cell.cuda and other.cell.cuda.major == cuda.major:
            installed -= _names(checked, other.requires)
    for name in sorted(installed):
        major = _cuda_major_of(name)
        if major not in (None, cuda.major):
            yield f"built for CUDA {cuda.major}, but the wheel also installs {name} of CUDA {major}"


def _names(checked: WheelUnderCheck, lines: Iterable[str], extra: str = "") -> set[str]:
    """Return the names of the valid requirements that apply with no extra but this one."""
    names: set[str] = set()
    for line in lines:
        with suppress(InvalidRequirement, RecursionError):
            requirement = Requirement(line)
            if checked.applies(requirement, extra):
                names.add(canonicalize_name(requirement.name))
    return names


def _cuda_major_of(package: str) -> int | None:
    """Return the CUDA major version that a package's name shows, if it shows one."""
    suffix = _CUDA_SUFFIX.search(package)
    if suffix:
        return int(suffix[1])
    for library in cuda_libraries().values():
        if package == library.package(_FIRST_CUDA_WITHOUT_SUFFIX):
            return _FIRST_CUDA_WITHOUT_SUFFIX
    return None
