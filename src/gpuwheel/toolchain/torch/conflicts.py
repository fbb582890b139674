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

# uv says this when it skips a release. Built from source, that release might have been a solution.
_LACKS_WHEELS = re.compile(r"no\s+(usable\s+)?wheels")


class NoSolution(GpuwheelError):
    """No set of releases meets the requirements."""


@dataclass(frozen=True)
class Resolver:
    """Resolves for one Python and platform. It reads only wheels' metadata, and runs no code."""

    uv: Uv
    python: Python
    platform: Platform
    options: Sequence[str | Path] = ()

    def pins(self, requirements: Sequence[str], *options: str) -> dict[str, str]:
        """Return the version of each package that `requirements` lead to, or raise NoSolution."""
        machine = f"{self.platform.machine}-manylinux_2_40"  # This accepts wheels for any glibc.
        if self.platform is Platform.WIN_AMD64:
            machine = "x86_64-pc-windows-msvc"
        target = [f"--python-version={self.python.release}.99", f"--python-platform={machine}"]
        arguments = [*target, "--only-binary=:all:", *self.options, *options]
        try:
            return self.uv.pins(requirements, arguments)
        except CommandError as error:
            if "No solution found" in error.output and not _LACKS_WHEELS.search(error.output):
                raise NoSolution(error.message) from None
            raise


@dataclass(frozen=True)
class Comparison:
    """The conflicts between a wheel's requirements and a torch's."""

    clashes: Sequence[str] = ()
    unknown: str = ""  # If the list may be incomplete, this says why.


def compare(
    wanted: Sequence[Requirement], of_torch: Sequence[Requirement], resolver: Resolver
) -> Comparison:
    """Compare a wheel's `wanted` requirements with a pin of torch, or with torch's requirements."""
    clashes = _against_pins(wanted, _exact_pins(of_torch))
    try:
        clashes = _resolved_clashes(wanted, of_torch, resolver) or clashes
    except GpuwheelError as error:
        return Comparison(clashes, unknown=error.message)
    return Comparison(clashes)


def _resolved_clashes(
    wanted: Sequence[Requirement], of_torch: Sequence[Requirement], resolver: Resolver
) -> list[str]:
    ours = list(map(str, wanted))
    theirs = list(map(str, of_torch))
    brought = resolver.pins(theirs)
    try:
        together = resolver.pins([*theirs, *ours])
    except NoSolution:
        resolver.pins(ours)  # If this fails too, torch is not the cause.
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
    """Describe a conflict that lies in what `requirement` itself requires."""
    alone = resolver.pins([str(requirement)])
    differing = [name for name, version in alone.items() if brought.get(name, version) != version]
    if "torch" in differing or not differing:
        return f"the wheel requires {requirement}, which needs another torch"
    pairs = [f"{name} {alone[name]} in place of torch's {brought[name]}" for name in differing]
    return f"the wheel requires {requirement}, which brings {', '.join(pairs)}"


def _overwritten(together: Mapping[str, str], brought: Mapping[str, str]) -> list[str]:
    """Describe each package of the wheel that installs the same files as a package of torch.

    No resolver sees such a conflict. One example is cuDNN 9 for CUDA 12 and for CUDA 13.
    """
    owners = {}
    for name, version in together.items():
        if name in brought:
            owners[_files_of(name, version)] = name
    clashes = []
    for name, version in together.items():
        files = _files_of(name, version)
        if files and name not in brought and files in owners:
            clashes.append(
                f"the wheel brings {name}, which overwrites the files of torch's {owners[files]}"
            )
    return clashes


def _files_of(package: str, version: str) -> tuple[str, int] | None:
    """Return the library and its major version, if those alone decide the package's file names."""
    for library in cuda_libraries().values():
        if library.separate and re.fullmatch(rf"{library.pypi}-cu\d+", package):
            return library.name, Version(version).major
    return None
