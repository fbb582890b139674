"""A wheel's requirements, from what its binaries really need."""

import re
from collections.abc import Collection, Iterable, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.libraries import CudaLibrary, cuda_library_of
from gpuwheel.core.versions import Release, Torch
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi
from gpuwheel.toolchain.tools import Cuda
from gpuwheel.wheels.binary import Binary


def stable_target(
    cell: Cell, settings: Settings, targets: Collection[Release | None]
) -> Release | None:
    """Return the oldest torch that the wheel can require, if each compile named its target."""
    if not targets or None in targets:
        return None
    if cell.platform is Platform.WIN_AMD64:  # builds call cl directly, so its flags are not seen
        return None
    target = max(filter(None, targets))
    facts = compat.torch_facts(Torch(False, target))
    if facts is None:
        return None
    # A wheel on PyPI has no label, so installers pair it with PyPI's build of any allowed torch.
    if cell.cuda and for_pypi(cell, settings.publish) and facts.pypi_cuda.major != cell.cuda.major:
        return None
    return target


def torch_requirement(
    cell: Cell, version: Version, binaries: Sequence[Binary], target: Release | None = None
) -> Requirement | None:
    """torch's C++ symbols change with each minor release, and a patch may add some; its C ones stay."""
    if not any(binary.uses_torch for binary in binaries):
        return None
    if compat.is_for_vendor_torch(cell):
        return Requirement(f"torch=={version}" if cell.vendor_torch else "torch")
    if not any(binary.torch_cxx_imports for binary in binaries):
        is_older = target is not None and Version(str(target)) <= version
        return Requirement(f"torch>={target if is_older else version.public}")
    if version.is_devrelease:
        return Requirement(f"torch=={version.public}")
    return Requirement(f"torch>={version.public},<{version.major}.{version.minor + 1}")


def nvidia_requirements(
    cuda: Cuda, binaries: Sequence[Binary], from_torch: Iterable[str]
) -> list[Requirement]:
    """The NVIDIA packages that the binaries need, except those that torch brings and pins itself."""
    bundled = {binary.path.name for binary in binaries}
    needed = {name for binary in binaries for name in binary.needed} - bundled
    requirements = {}
    for soname in sorted(needed):
        if (library := cuda_library_of(soname)) and library.pypi:
            package = library.package(cuda.version.major)
            requirements[package] = Requirement(package + _bounds(cuda, library, soname))
    return [requirements[package] for package in sorted(requirements.keys() - set(from_torch))]


def _bounds(cuda: Cuda, library: CudaLibrary, soname: str) -> str:
    """From the minor version that was linked to the next major: CUDA 13's names carry no suffix to bound them."""
    linked = re.search(r"\.so\.(\d+)\.(\d+)\.", (cuda.lib / soname).resolve().name)
    if library.toolkit_version or not linked:
        linked = re.search(
            rf"(?m)^{re.escape(library.package(cuda.version.major))}==(\d+)\.(\d+)",
            "\n".join(cuda.pins),
        )
    dll = re.search(
        r"_(\d\d?).*\.dll$", soname, re.IGNORECASE
    )  # which has no minor version in its name
    if dll and not linked:
        sources = "|".join(map(re.escape, filter(None, (library.conda, library.redist))))
        linked = re.search(rf"(?m)^(?:{sources})=(\d+)\.(\d+)", "\n".join(cuda.pins))
    if linked:
        return f">={linked[1]}.{linked[2]},<{int(linked[1]) + 1}"
    if library.toolkit_version or library.name == "cudart":
        return f">={cuda.version.series},<{cuda.version.major + 1}"
    return f">={dll[1]},<{int(dll[1]) + 1}" if dll else ""


def merge(
    own: Sequence[Requirement], derived: Sequence[Requirement], configured: Sequence[Requirement]
) -> list[Requirement]:
    """The project's requirements, narrowed by the derived ones. A configured one replaces any of its name."""
    merged = [Requirement(str(requirement)) for requirement in own]
    for requirement in derived:
        same = [
            other
            for other in merged
            if _name(other) == _name(requirement) and not other.marker and not other.url
        ]
        for other in same:
            other.specifier &= requirement.specifier
        merged += [] if same else [requirement]
    replaced = set(map(_name, configured))
    return [
        *(r for r in merged if _name(r) not in replaced or "extra" in str(r.marker)),
        *configured,
    ]


def check_torch_allowed(requirements: Sequence[Requirement], version: Version) -> None:
    for requirement in requirements:
        is_torch = _name(requirement) == "torch" and not requirement.marker
        if is_torch and not requirement.specifier.contains(version, prereleases=True):
            raise GpuwheelError(
                f"the wheel would require {requirement}, which rules out the torch {version} that it is built for",
                "Leave this torch out, or replace the project's requirement with `requires`.",
            )


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
