"""Asks the package indexes whether a wheel's requirements can be met together with a torch's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.libraries import cuda_libraries
from gpuwheel.core.versions import Python
from gpuwheel.net.uv import Uv

# uv's words for a release that it passed over. Built from source, that one might have served.
_LACKS_WHEELS = re.compile(r"no\s+(usable\s+)?wheels")


class NoSolution(GpuwheelError):
    """No set of releases meets the requirements."""


@dataclass(frozen=True)
class Resolver:
    """Resolves for one Python and platform. It reads only the metadata of wheels, and runs nothing."""

    uv: Uv
    python: Python
    platform: Platform
    options: Sequence[str | Path] = ()

    def pins(self, requirements: Sequence[str], *options: str) -> dict[str, str]:
        machine = f"{self.platform.machine}-manylinux_2_40"  # any user's glibc will do
        if self.platform is Platform.WIN_AMD64:
            machine = "x86_64-pc-windows-msvc"
        target = [f"--python-version={self.python.release}.99", f"--python-platform={machine}"]
        try:
            return self.uv.pins(
                requirements, [*target, "--only-binary=:all:", *self.options, *options]
            )
        except CommandError as error:
            if "No solution found" in error.output and not _LACKS_WHEELS.search(error.output):
                raise NoSolution(error.message) from None
            raise


@dataclass(frozen=True)
class Comparison:
    clashes: Sequence[str] = ()
    unknown: str = ""  # why there may be more


def compare(
    wanted: Sequence[Requirement], torchs: Sequence[Requirement], resolver: Resolver
) -> Comparison:
    """Compare the `wanted` requirements with `torchs`: a pin of torch itself, or all that it requires."""
    pinned = _exact_pins(torchs)
    clashes = _against_pins(wanted, pinned)
    try:
        clashes = _resolved_clashes(wanted, torchs, resolver) or clashes
    except GpuwheelError as error:
        return Comparison(clashes, unknown=error.message)
    return Comparison(clashes)


def _resolved_clashes(
    wanted: Sequence[Requirement], torchs: Sequence[Requirement], resolver: Resolver
) -> list[str]:
    ours, theirs = list(map(str, wanted)), list(map(str, torchs))
    brought = resolver.pins(theirs)
    try:
        together = resolver.pins([*theirs, *ours])
    except NoSolution:
        resolver.pins(ours)  # if this fails too, torch is not the cause
    else:
        return _overwritten(together, brought)

    clashes = []
    for requirement in wanted:
        try:
            resolver.pins([*theirs, str(requirement)])
        except NoSolution:
            direct = _against_pins([requirement], brought)
            clashes += direct or [_indirect_clash(requirement, brought, resolver)]
    return clashes or [f"the wheel requires {', '.join(ours)}, which cannot all be met"]


def _exact_pins(requirements: Sequence[Requirement]) -> dict[str, str]:
    pins: dict[str, str] = {}
    for requirement in requirements:
        for bound in requirement.specifier:
            if bound.operator == "==" and "*" not in bound.version:
                pins[canonicalize_name(requirement.name)] = bound.version
    return pins


def _against_pins(wanted: Sequence[Requirement], pins: Mapping[str, str]) -> list[str]:
    clashes = []
    for requirement in wanted:
        version = pins.get(canonicalize_name(requirement.name))
        if version and not requirement.specifier.contains(version, prereleases=True):
            clashes.append(f"the wheel requires {requirement}, but torch brings {version}")
    return clashes


def _indirect_clash(
    requirement: Requirement, brought: Mapping[str, str], resolver: Resolver
) -> str:
    alone = resolver.pins([str(requirement)])
    differing = [name for name, version in alone.items() if brought.get(name, version) != version]
    if "torch" in differing or not differing:
        return f"the wheel requires {requirement}, which needs another torch"
    pairs = [f"{name} {alone[name]} in place of torch's {brought[name]}" for name in differing]
    return f"the wheel requires {requirement}, which brings {', '.join(pairs)}"


def _overwritten(together: Mapping[str, str], brought: Mapping[str, str]) -> list[str]:
    """No resolver sees this clash: the packages of cuDNN 9 for CUDA 12 and 13, for one, have the same files."""
    torchs = {
        _files_of(name, version): name for name, version in together.items() if name in brought
    }
    clashes = []
    for name, version in together.items():
        files = _files_of(name, version)
        if files and name not in brought and files in torchs:
            clashes.append(
                f"the wheel brings {name}, which overwrites the files of torch's {torchs[files]}"
            )
    return clashes


def _files_of(package: str, version: str) -> tuple[str, int] | None:
    """Return the library and its major version, for a package whose files are named by those alone."""
    for library in cuda_libraries().values():
        if library.separate and re.fullmatch(rf"{library.pypi}-cu\d+", package):
            return library.name, Version(version).major
    return None
