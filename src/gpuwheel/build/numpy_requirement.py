"""The NumPy requirement that follows from what a wheel's binaries were built against."""

import importlib.metadata
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.libraries import site_folders
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python, Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.numpy_abi import NumpyUse, numpy_versions

_API_VERSION = r"NPY_(\d+)_(\d+)_API_VERSION"
_LARGEST_SOURCE = 4 << 20


def numpy_requirement(build_env: BuildEnv, binaries: Sequence[Binary]) -> Requirement | None:
    """Return the requirement that allows only the NumPy versions with which `binaries` load.

    There is none if no binary depends on NumPy's ABI, even if the build had a NumPy. A project that
    waives the rule keeps its own requirement.
    """
    uses = {binary.numpy for binary in binaries if binary.numpy}
    if not uses or "wrong-numpy" in build_env.settings.waive:
        return None
    if any(use.through == "c-api" and use.major for use in uses):
        # Some binaries show which ABI they use, and the others are taken to use the same.
        uses = {use for use in uses if use.major}
    installed = _installed_numpy(build_env)
    floors = [use.target for use in uses if use.target]
    majors = {use.major for use in uses}
    if installed and any(_was_built_against(use, installed) for use in uses):
        floors.append(_target(build_env, installed))
        majors.add(Version(installed.version).major)
    bounds = []
    if floors:
        bounds.append(f">={max(floors)}")
    if 1 in majors:
        bounds.append("<2")
    return Requirement(f"numpy{','.join(bounds)}")


def check_numpy_allowed(own: Sequence[Requirement], needed: Requirement, python: Python) -> None:
    """Refuse a project whose own requirements leave no NumPy that its binaries work with."""
    environment = {
        "python_version": str(python.release),
        "python_full_version": f"{python.release}.0",
        "extra": "",
    }
    asked = SpecifierSet()
    for requirement in own:
        is_numpy = canonicalize_name(requirement.name) == "numpy"
        if is_numpy and (not requirement.marker or requirement.marker.evaluate(environment)):
            asked &= requirement.specifier
    if numpy_versions(asked & needed.specifier):
        return
    if numpy_versions(asked & ">=2") and not numpy_versions(needed.specifier & ">=2"):
        fix = (
            "To support NumPy 2, build against numpy>=2 in place of an older one or "
            "oldest-supported-numpy. pybind11 must be 2.12 or newer."
        )
    else:
        fix = "Build against an older NumPy, or with a lower NPY_TARGET_VERSION."
    raise GpuwheelError(
        f"the project requires numpy{asked}, but its binaries were built for {needed}",
        f'{fix}\nOr change the requirement, as with requires = ["{needed}"]',
    )


def _installed_numpy(build_env: BuildEnv) -> importlib.metadata.Distribution | None:
    """Return the NumPy that the build imported, if it had one."""
    sites = list(map(str, site_folders(build_env)))
    found = list(importlib.metadata.distributions(name="numpy", path=sites))
    return found[0] if found else None


def _was_built_against(use: NumpyUse, numpy: importlib.metadata.Distribution) -> bool:
    """Whether a binary's oldest NumPy must be worked out from the headers of `numpy`.

    That is so if the binary does not say, unless it was prebuilt for another major version.
    """
    lacks_target = use.through == "c-api" and use.target is None
    return lacks_target and use.major in (None, Version(numpy.version).major)


def _target(build_env: BuildEnv, numpy: importlib.metadata.Distribution) -> Release:
    """Return the oldest NumPy that a module built against `numpy` loads with.

    Up to 1.24, that is its own version. Later headers have a default, which a project may change.
    """
    own = Release(Version(numpy.version).release[:2])
    headers = Path(str(numpy.locate_file("numpy"))).glob("*core/include/numpy/numpyconfig.h")
    text = "".join(header.read_text(encoding="utf-8") for header in headers)
    targets = re.findall(rf"#\s*define NPY_FEATURE_VERSION {_API_VERSION}", text)
    if not targets:
        return own
    for setting in _target_settings(build_env):
        chosen = re.findall(_API_VERSION, setting)
        if not chosen:  # The target is computed, and cannot be newer than NumPy itself.
            return own
        targets += chosen
    return min(own, max(Release((int(major), int(minor))) for major, minor in targets))


def _target_settings(build_env: BuildEnv) -> Iterator[str]:
    """Yield each line of the source, the variables and the settings that names the target."""
    pattern = re.compile(r"NPY_TARGET_VERSION.*")
    for value in build_env.env.values():
        yield from pattern.findall(value)
    for templates in build_env.settings.config_settings.values():
        for template in templates:
            yield from pattern.findall(template.render(build_env.values))
    for parent, folders, names in os.walk(build_env.run.project.snapshot.root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            path = Path(parent, name)
            if path.is_file() and path.stat().st_size < _LARGEST_SOURCE:
                yield from pattern.findall(path.read_text(encoding="latin-1"))
