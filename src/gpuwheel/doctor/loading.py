"""Finds the reasons why the dynamic loader cannot load the files of a package itself."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.checks.linking import no_device_link
from gpuwheel.checks.rule import some
from gpuwheel.checks.symbol_names import is_of_device_link
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Release
from gpuwheel.doctor import remedies
from gpuwheel.doctor.commands import conda_install, line, uv
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.modules import python_of
from gpuwheel.doctor.trial_import import UNDEFINED_SYMBOL
from gpuwheel.wheels.elf import read_elf

LIBSTDCXX = "libstdc++.so.6"
_REFUSES_EXECUTABLE_STACKS = Release((2, 41))
_GLIBC_OF_BUILDS = Release((2, 28))


def newest_version(library: Path, family: str) -> Release | None:
    """Return the newest symbol version of a family, such as GLIBCXX, that a library defines."""
    try:
        exports = read_elf(library).exports
    except (GpuwheelError, OSError):
        return None
    pattern = re.compile(rf"{family}_(\d+(?:\.\d+)*)")
    versions = []
    for name in exports:
        match = pattern.fullmatch(name)
        if match:
            versions.append(Release.parse(match[1]))
    return max(versions, default=None)


def unreadable_files(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find native files that cannot be read, although their sizes are as recorded or unknown."""
    package = examined.package
    entries = {entry.name: entry for entry in package.record}
    forbidden, shipped, altered = [], [], []
    for name in examined.damaged:
        path = package.libraries.get(name, package.site / name)
        entry = entries.get(str(name))
        if not os.access(path, os.R_OK):
            forbidden.append(name)
        elif entry and entry.has_hash_of(path):
            shipped.append(name)
        else:
            altered.append(name)
    if forbidden:
        cause = f"you may not read some files of {package}: {some(forbidden)}"
        yield Diagnosis("damaged", cause, [Remedy("Have their owner make them readable")])
    if altered:
        cause = f"{package} has files that are damaged: {some(altered)}"
        remedy = remedies.reinstalling(examined.environment, package, avoids_cache=True)
        yield Diagnosis("damaged", cause, [remedy])
    if shipped:
        cause = (
            f"{package} has files that are damaged: {some(shipped)}\n"
            "They are so in its wheel, so installing that again will not help"
        )
        tried = {Path(load.name).name for load in examined.trial.loads}
        is_used = any(name.name in tried for name in shipped)
        yield Diagnosis("damaged", cause, [], "error" if is_used else "warning")


def other_python(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find modules that are built for another Python."""
    package = examined.package
    python = str(examined.environment.python)
    built_for = set()
    for binary in examined.binaries:
        if binary.is_module:
            built_for.add(python_of(binary.path) or python)
    if not built_for or python in built_for:
        return
    cause = f"{package} is built for Python {some(sorted(built_for))}, and you have {python}"
    has_loaded_a_file = examined.trial.opened & examined.files.keys()
    if has_loaded_a_file and not examined.trial.failed:
        yield Diagnosis("other-python", f"a part of {cause}", [], "warning")
    else:
        yield Diagnosis("other-python", cause, remedies.rebuilding_unless_torch(examined))


def device_link(examined: ExaminedPackage) -> Diagnosis | None:
    """Find a library whose relocatable GPU code was never linked, which no loader can load."""
    defined: set[str] = set()
    for binary in examined.files.values():
        if binary.elf:
            defined.update(filter(is_of_device_link, binary.elf.exports))
    undefined = []
    for binary in examined.binaries:
        for symbol in binary.elf.imports if binary.elf else ():
            if not symbol.is_weak and is_of_device_link(symbol.name) and symbol.name not in defined:
                undefined.append((examined.package, str(binary.path), symbol.name))
    if examined.has_failed:  # The file may be one of a package that it imports.
        for file, name in UNDEFINED_SYMBOL.findall(examined.trial.error):
            owner = examined.inventory.owner_of(file) if is_of_device_link(name) else None
            if owner:
                undefined.append((owner, file, name))
    if not undefined:
        return None
    package, file, name = undefined[0]
    cause = (
        f"{package} was built without a device link, so {file} cannot be loaded anywhere\n"
        f"It lacks {name}\n"
        "The fault is in its build scripts, so installing or building it as it is will not help"
    )
    remedy = Remedy("Fix its build, or report this to its maintainers", note=no_device_link(name))
    return Diagnosis("no-device-link", cause, [remedy])


def executable_stack(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find libraries that ask for an executable stack, if this glibc refuses that."""
    environment = examined.environment
    if not environment.glibc or environment.glibc < _REFUSES_EXECUTABLE_STACKS:
        return
    loaded = examined.trial.trace.copies()
    paths = []
    for path, binary in examined.files.items():
        is_used = binary in examined.binaries or path.name in loaded
        if is_used and binary.elf and binary.elf.executable_stack:
            paths.append(path)
    if not paths:
        return
    cause = (
        f"{examined.package} asks for an executable stack in {paths[0].name}, "
        f"which your glibc {environment.glibc} refuses"
    )
    command = line(
        environment, uv(), "tool", "run", "patchelf>=0.18.0.0", "--clear-execstack", *paths
    )
    yield Diagnosis("executable-stack", cause, [Remedy("Clear that request", command)])


def old_system(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find a glibc, or else a libstdc++, that is too old for the package."""
    diagnosis = _old_glibc(examined) or _old_libstdcxx(examined)
    if diagnosis:
        yield diagnosis


def _old_glibc(examined: ExaminedPackage) -> Diagnosis | None:
    present = examined.environment.glibc
    needed = _newest_needed(examined, "GLIBC")
    if not (needed and present and needed > present):
        return None
    cause = f"{examined.package} needs glibc {needed}, and this system has {present}"
    if examined.is_torch or present < _GLIBC_OF_BUILDS:
        return Diagnosis("old-glibc", cause, [Remedy("Use a newer system")])
    return Diagnosis("old-glibc", cause, [remedies.rebuilding(examined)])


def _old_libstdcxx(examined: ExaminedPackage) -> Diagnosis | None:
    runtime = examined.trial.trace.copies().get(LIBSTDCXX)
    if not runtime or not runtime.path:
        return None
    for family in ("GLIBCXX", "CXXABI"):
        present = newest_version(runtime.path, family)
        needed = _newest_needed(examined, family)
        if not (needed and present and needed > present):
            continue
        cause = f"{examined.package} needs {family} {needed}, and {runtime.path} ends at {present}"
        ways = []
        if examined.environment.is_conda:
            command = conda_install(examined.environment, "libstdcxx")
            ways.append(Remedy("Update the environment's libstdc++", command))
        return Diagnosis("old-libstdcxx", cause, ways + remedies.rebuilding_unless_torch(examined))
    return None


def _newest_needed(examined: ExaminedPackage, family: str) -> Release | None:
    """Return the newest symbol version of a family that one of the package's binaries needs."""
    needs = [binary.elf.newest(family) for binary in examined.binaries if binary.elf]
    return max((need for need in needs if need), default=None)
