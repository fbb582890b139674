"""Finds the libraries that the dynamic loader does not find, or takes from the wrong place."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import some
from gpuwheel.core.environment import Environment
from gpuwheel.core.libraries import (
    CudaLibrary,
    cuda_library_of,
    cuda_major_of,
    is_rocm_library,
    is_torch_library,
    library_stem,
)
from gpuwheel.doctor import builds, remedies
from gpuwheel.doctor.commands import install, line
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.trace import Load, real_place
from gpuwheel.sources.project import requirement_name


def missing_libraries(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find the libraries that the package needs and the loader did not find."""
    by_stem: dict[str, Load] = {}  # A package may try several versions of one library.
    for load in examined.trial.trace.missing():
        if _is_essential(examined, load):
            by_stem.setdefault(library_stem(Path(load.name).name), load)
    for load in by_stem.values():
        name = Path(load.name).name
        if is_torch_library(name):
            continue
        diagnosis = _missing(examined, name)
        if examined.plug_in and examined.binary_at(load.root) is examined.plug_in:
            # Its user may load the library first, or may never use the GPU.
            diagnosis = replace(diagnosis, severity="warning")
        yield diagnosis


def _is_essential(examined: ExaminedPackage, load: Load) -> bool:
    """Whether a missing library matters, which it does not if only an optional part needs it."""
    if examined.has_failed and load.name in examined.trial.error:
        return True
    if not load.is_needed:
        return False
    root = examined.binary_at(load.root)
    if root is None or root not in examined.binaries:
        return False
    is_gpu_library = bool(cuda_library_of(load.name)) or is_rocm_library(load.name)
    return bool(root.kernels) or (root.uses_torch and is_gpu_library)


def _missing(examined: ExaminedPackage, name: str) -> Diagnosis:
    """Diagnose one library that the loader did not find."""
    package = examined.package
    environment = examined.environment
    library = cuda_library_of(name)
    if library and not library.pypi:
        return _no_driver(examined, name)

    major = cuda_major_of(name)
    if not major:
        major = max((binary.cuda_major or 0 for binary in examined.binaries), default=0)
    of_an_extra = builds.missing_extra(examined, name, major)
    if of_an_extra:
        return of_an_extra

    copies = _own_copies(examined, name)
    if copies:
        folder = copies[0].parent
        cause = f"{package} needs {name}, and does not look in {folder}, which has it"
        return Diagnosis("missing-library", cause, [_searching(environment, folder)])

    cause = f"{package} needs {name}, which is not installed"
    if not library or not major:
        owner = "ROCm" if is_rocm_library(name) else "the system's package that has it"
        return Diagnosis("missing-library", cause, [Remedy(f"Install {owner}")])

    installing = _installing_library(examined, library, name, major)
    torchs_major = examined.torch.cuda_major if examined.torch else None
    if torchs_major and torchs_major != major and not examined.is_torch:
        cause = (
            f"{package} needs {name}, of CUDA {major}, "
            f"and your {environment.torch} brings CUDA {torchs_major}"
        )
        ways = remedies.for_this_torch(examined, needs_newer=major > torchs_major)
        return Diagnosis("cuda-major", cause, [*ways, *installing])
    if installing:
        return Diagnosis("missing-library", cause, installing)
    cause += "\nIts package would replace another version of the library, which is in use here"
    return Diagnosis("missing-library", cause, remedies.rebuilding_unless_torch(examined))


def _installing_library(
    examined: ExaminedPackage, library: CudaLibrary, name: str, major: int
) -> list[Remedy]:
    """Advise NVIDIA's package of a library, unless that would replace files that others need."""
    inventory = examined.inventory
    wanted = library.package(major)
    for installed in inventory.packages:
        # Libraries such as cuDNN go into one folder, whichever CUDA they are for.
        is_twin = library.separate and installed.startswith(f"{library.pypi}-cu")
        if installed == wanted or is_twin:
            others = inventory.requirers(installed).keys() - {examined.package.name}
            if others or installed != wanted or not library.separate:
                return []
    number = re.search(r"\.so\.(\d+)", name)
    if library.separate and number:  # The file has the major version of its package.
        wanted += f"=={number[1]}.*"
    elif library.toolkit_soname and major > 12:  # From CUDA 13 on, the name has no major version.
        wanted += f"=={major}.*"
    if requirement_name(wanted) not in inventory.packages:
        wanted = _pinned(examined, wanted)
    return [Remedy("Install that library, and ask again", install(examined.environment, wanted))]


def _no_driver(examined: ExaminedPackage, name: str) -> Diagnosis:
    """Diagnose a missing library that comes with NVIDIA's driver."""
    if examined.environment.is_supposed:  # The user asks about another machine, which may have it.
        cause = f"{examined.package} cannot be loaded on this machine, which lacks {name}"
        return Diagnosis("no-driver", cause, [], "warning")
    cause = f"{examined.package} needs {name}, and NVIDIA's driver is not installed"
    remedy = Remedy("Install NVIDIA's driver, or start the container with --gpus all")
    return Diagnosis("no-driver", cause, [remedy])


def _pinned(examined: ExaminedPackage, wanted: str) -> str:
    """Return the requirement `wanted` with the versions that the package itself asks for."""
    for requirement in examined.requirements:
        if canonicalize_name(requirement.name) == requirement_name(wanted):
            return str(requirement)
    # torch may require the library through an extra of cuda-toolkit. Asked for a torch that is
    # installed already, an installer adds the requirements that are missing.
    requires_toolkit = any(required.name == "cuda-toolkit" for required in examined.requirements)
    if examined.is_torch and requires_toolkit:
        return f"torch=={examined.package.version}"
    return wanted


def _own_copies(examined: ExaminedPackage, name: str) -> list[Path]:
    """Return the copies of a library in NVIDIA's or conda's packages, the most suitable first.

    A library such as libcurand.so.10 has one name in CUDA 12 and 13. From 13 on, it is in cuNN/.
    """
    environment = examined.environment
    folders: list[Path] = []
    for site in environment.path:
        folders += site.glob("nvidia/*/lib")
    if environment.is_conda:
        folders.append(environment.prefix / "lib")
    majors = {f"cu{binary.cuda_major}" for binary in examined.binaries}

    def preference(folder: Path) -> tuple[bool, bool]:
        component = folder.parent.name
        return component not in majors, bool(re.fullmatch(r"cu\d+", component))

    folders.sort(key=preference)
    return [real_place(folder / name) for folder in folders if (folder / name).is_file()]


def _search_path() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def _setting_search_path(environment: Environment, title: str, folders: list[str]) -> Remedy:
    if not folders:
        return Remedy(title, line(environment, "unset", "LD_LIBRARY_PATH"))
    return Remedy(title, line(environment, "export", f"LD_LIBRARY_PATH={':'.join(folders)}"))


def _searching(environment: Environment, folder: Path) -> Remedy:
    folders = [str(folder), *_search_path()]
    return _setting_search_path(environment, "Have the loader look there first", folders)


def shadowed_libraries(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find NVIDIA libraries that were loaded from elsewhere, although the environment has them."""
    environment = examined.environment
    trial = examined.trial
    looks_like_a_mismatch = trial.has_crashed or "symbol" in trial.error or "version" in trial.error
    for folder, pairs in _shadowing_copies(examined).items():
        first, own = pairs[0]
        names = some(load.name for load, _ in pairs)
        cause = (
            f"{examined.package} gets {names} from {folder} through {first.route}, "
            "in place of the environment's own"
        )
        if first.route == "LD_LIBRARY_PATH":
            rest = [entry for entry in _search_path() if Path(os.path.realpath(entry)) != folder]
            remedy = _setting_search_path(environment, "Take that folder off the path", rest)
        else:
            remedy = _searching(environment, own.parent)
        if examined.has_failed and looks_like_a_mismatch:
            yield Diagnosis("shadowed-library", f"{cause}\n{trial.short_error}", [remedy])
        else:
            yield Diagnosis("shadowed-library", cause, [remedy], "warning")


def _shadowing_copies(examined: ExaminedPackage) -> dict[Path, list[tuple[Load, Path]]]:
    """Return each copy from elsewhere with the environment's own, by the folder it came from."""
    by_folder: dict[Path, list[tuple[Load, Path]]] = {}
    for name, load in examined.trial.trace.copies().items():
        if not load.path or not cuda_library_of(name):
            continue
        # A library is reported for the package that loads it, which for most of them is torch.
        is_loaded_by_package = examined.is_torch or examined.binary_at(load.root)
        is_bundled = examined.binary_at(str(load.path))
        if not is_loaded_by_package or is_bundled:
            continue
        own = _own_copies(examined, name)
        if not own or any(map(load.path.samefile, own)):
            continue
        if examined.inventory.owner_of(str(load.path)) is None:
            by_folder.setdefault(load.path.parent, []).append((load, own[0]))
    return by_folder
