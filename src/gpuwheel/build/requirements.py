"""Works out a wheel's requirements from what its binaries really need."""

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
from gpuwheel.matrix.own_torch import REPLACEMENT
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi
from gpuwheel.toolchain.tools import Cuda
from gpuwheel.wheels.binary import Binary


def stable_target(
    cell: Cell, settings: Settings, targets: Collection[Release | None]
) -> Release | None:
    """Return the oldest torch that a wheel for torch's stable ABI can require.

    `targets` has the torch version that each compile targeted, or None for one that named none.
    """
    if not targets or None in targets:
        return None
    if cell.platform is Platform.WIN_AMD64:  # Builds call cl directly, so its flags are not seen.
        return None
    target = max(release for release in targets if release)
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
    """Return the requirement on torch of `binaries`, which were built against that `version`.

    torch's C++ symbols change with each minor release, and a patch release may add some. Its C
    symbols stay. `target` is the result of `stable_target`.
    """
    if not any(binary.uses_torch for binary in binaries):
        return None
    if compat.is_for_vendor_torch(cell):
        return Requirement(f"torch=={version}" if cell.vendor_torch else "torch")
    if not any(binary.torch_cxx_imports for binary in binaries):
        if target is not None and Version(str(target)) <= version:
            return Requirement(f"torch>={target}")
        return Requirement(f"torch>={version.public}")
    if version.is_devrelease:
        return Requirement(f"torch=={version.public}")
    return Requirement(f"torch>={version.public},<{version.major}.{version.minor + 1}")


def nvidia_requirements(
    cuda: Cuda, binaries: Sequence[Binary], from_torch: Iterable[str]
) -> list[Requirement]:
    """Return the NVIDIA packages that the binaries need, except those that torch brings itself."""
    requirements = {}
    for soname in sorted(needed_from_outside(binaries)):
        library = cuda_library_of(soname)
        if library and library.pypi:
            package = library.package(cuda.version.major)
            requirements[package] = Requirement(package + _bounds(cuda, library, soname))
    return [requirements[package] for package in sorted(requirements.keys() - set(from_torch))]


def needed_from_outside(binaries: Sequence[Binary]) -> set[str]:
    """Return the names of the libraries that `binaries` need, and that are not among them."""
    needed: set[str] = set()
    for binary in binaries:
        needed.update(binary.needed)
    return needed - {binary.path.name for binary in binaries}


def _bounds(cuda: Cuda, library: CudaLibrary, soname: str) -> str:
    """Return a specifier from the minor version that was linked up to the next major version.

    The upper bound is needed because the names of CUDA 13's packages have no suffix such as -cu13.
    """
    pins = "\n".join(cuda.pins)
    # The library's real file name has its version. Failing that, the pin of its PyPI package does.
    linked = re.search(r"\.so\.(\d+)\.(\d+)\.", (cuda.lib / soname).resolve().name)
    if library.toolkit_version or not linked:
        package = re.escape(library.package(cuda.version.major))
        linked = re.search(rf"(?m)^{package}==(\d+)\.(\d+)", pins)
    # A DLL's name has only the major version, so the pin of its conda package or archive is used.
    dll = re.search(r"_(\d\d?).*\.dll$", soname, re.IGNORECASE)
    if dll and not linked:
        names = "|".join(re.escape(name) for name in (library.conda, library.redist) if name)
        linked = re.search(rf"(?m)^(?:{names})=(\d+)\.(\d+)", pins)

    if linked:
        major, minor = linked.groups()
        return f">={major}.{minor},<{int(major) + 1}"
    if library.toolkit_version or library.name == "cudart":
        return f">={cuda.version.series},<{cuda.version.major + 1}"
    if dll:
        return f">={dll[1]},<{int(dll[1]) + 1}"
    return ""


def merge(
    own: Sequence[Requirement], derived: Sequence[Requirement], configured: Sequence[Requirement]
) -> list[Requirement]:
    """Return the project's `own` requirements, narrowed by those `derived` from its binaries.

    A `configured` requirement replaces all others of its name, except those of an extra.
    """
    merged = [Requirement(str(requirement)) for requirement in own]
    for requirement in derived:
        was_merged = False
        for other in merged:
            if _name(other) == _name(requirement) and not other.marker and not other.url:
                other.specifier &= requirement.specifier
                was_merged = True
        if not was_merged:
            merged.append(requirement)

    replaced = set(map(_name, configured))
    kept = []
    for requirement in merged:
        if _name(requirement) not in replaced or "extra" in str(requirement.marker):
            kept.append(requirement)
    return [*kept, *configured]


def check_torch_allowed(requirements: Sequence[Requirement], version: Version) -> None:
    """Refuse requirements that exclude the torch which the wheel was built against."""
    for requirement in requirements:
        is_torch = _name(requirement) == "torch" and not requirement.marker
        if is_torch and not requirement.specifier.contains(version, prereleases=True):
            raise GpuwheelError(
                f"the wheel would require {requirement}, "
                f"which rules out the torch {version} that it is built for",
                f"Leave this torch out, change that requirement, or set {REPLACEMENT}.",
            )


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
