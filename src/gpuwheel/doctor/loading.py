"""Faults between a package and the dynamic loader."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.checks.rule import some
from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.libraries import (
    cuda_library_of,
    cuda_major_of,
    is_rocm_library,
    is_torch_library,
    library_stem,
)
from gpuwheel.core.versions import Release
from gpuwheel.doctor import remedies
from gpuwheel.doctor.commands import conda_install, install, line
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.trace import Load, real_place
from gpuwheel.sources.project import requirement_name
from gpuwheel.wheels.elf import read_elf

LIBSTDCXX = "libstdc++.so.6"
_REFUSES_EXECUTABLE_STACKS = Release((2, 41))
_ONE_PYTHON = re.compile(r"\.(?:cpython-|cp)3(\d+t?)m?-")


def newest_version(library: Path, family: str) -> Release | None:
    """Of the symbol versions that it defines."""
    with suppress(GpuwheelError, OSError):
        matches = (
            re.fullmatch(rf"{family}_(\d+(?:\.\d+)*)", name) for name in read_elf(library).exports
        )
        return max((Release.parse(match[1]) for match in matches if match), default=None)
    return None


def unusable_files(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    package, environment = examined.package, examined.environment
    if examined.damaged:
        cause = f"{package} has files that are damaged or unreadable: {some(examined.damaged)}"
        yield Diagnosis("damaged", cause, [remedies.reinstalling(examined)])
    names = (
        _ONE_PYTHON.search(binary.path.name) for binary in examined.binaries if binary.is_module
    )
    pythons = {f"3.{name[1]}" if name else str(environment.python) for name in names}
    if pythons and str(environment.python) not in pythons:
        cause = f"{package} is built for Python {some(sorted(pythons))}, and you have {environment.python}"
        if examined.trial.failed or not examined.trial.opened & examined.files.keys():
            yield Diagnosis("other-python", cause, [remedies.rebuilding(examined)])
        else:
            yield Diagnosis(
                "other-python", f"a part of {cause}", [remedies.rebuilding(examined)], "warning"
            )


def executable_stack(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    package, environment, loaded = (
        examined.package,
        examined.environment,
        examined.trial.trace.copies(),
    )
    used = {
        path: b
        for path, b in examined.files.items()
        if b in examined.binaries or path.name in loaded
    }
    paths = [path for path, binary in used.items() if binary.elf and binary.elf.executable_stack]
    if paths and environment.glibc and environment.glibc >= _REFUSES_EXECUTABLE_STACKS:
        cause = (
            f"{package} asks for an executable stack in {paths[0].name}, "
            f"which your glibc {environment.glibc} refuses"
        )
        command = line(environment, "uvx", "patchelf>=0.18.0.0", "--clear-execstack", *paths)
        yield Diagnosis(
            "executable-stack",
            cause,
            [Remedy("Clear that request", command), remedies.rebuilding(examined)],
        )


def old_system(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    environment, runtime = examined.environment, examined.trial.trace.copies().get(LIBSTDCXX)

    def beyond(family: str, present: Release | None) -> Release | None:
        needs = (binary.elf.newest(family) for binary in examined.binaries if binary.elf)
        return max((need for need in needs if need and present and need > present), default=None)

    if needed := beyond("GLIBC", environment.glibc):
        cause = f"{examined.package} needs glibc {needed}, and this system has {environment.glibc}"
        yield Diagnosis(
            "old-glibc",
            cause,
            [Remedy("Use a newer system") if examined.is_torch else remedies.rebuilding(examined)],
        )
        return
    for family in ("GLIBCXX", "CXXABI") if runtime and runtime.path else ():
        assert runtime and runtime.path  # noqa: PT018
        if needed := beyond(family, present := newest_version(runtime.path, family)):
            cause = (
                f"{examined.package} needs {family} {needed}, and {runtime.path} ends at {present}"
            )
            ways = [remedies.rebuilding(examined)]
            if environment.is_conda:
                ways.insert(
                    0,
                    Remedy(
                        "Update the environment's libstdc++",
                        conda_install(environment, "libstdcxx"),
                    ),
                )
            yield Diagnosis("old-libstdcxx", cause, ways)
            return


def missing_libraries(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """A library that only an optional part needs is no fault."""

    def matters(load: Load) -> bool:
        if examined.has_failed and load.name in examined.trial.error:
            return True
        root = examined.binary_at(load.root) if load.is_needed else None
        is_for_a_gpu = cuda_library_of(load.name) or is_rocm_library(load.name)
        return bool(
            root
            and root in examined.binaries
            and (root.kernels or (root.uses_torch and is_for_a_gpu))
        )

    loads: dict[str, Load] = {}  # a package may try several versions of one
    for load in filter(matters, examined.trial.trace.missing()):
        loads.setdefault(library_stem(Path(load.name).name), load)
    for load in loads.values():
        if not is_torch_library(name := Path(load.name).name):
            diagnosis = _missing(examined, name)
            # Its user may load the library first, or never want the GPU.
            is_late = (
                examined.plug_in is not None and examined.binary_at(load.root) is examined.plug_in
            )
            yield replace(diagnosis, severity="warning") if is_late else diagnosis


def _missing(examined: ExaminedPackage, name: str) -> Diagnosis:
    package, environment, torch = examined.package, examined.environment, examined.environment.torch
    if (library := cuda_library_of(name)) and not library.pypi:
        if environment.is_supposed:
            return Diagnosis(
                "no-driver",
                f"{package} cannot be loaded on this machine, which lacks {name}",
                [],
                "warning",
            )
        remedy = Remedy("Install NVIDIA's driver, or start the container with --gpus all")
        return Diagnosis(
            "no-driver", f"{package} needs {name}, and NVIDIA's driver is not installed", [remedy]
        )
    if copy := _copy_in(environment, name):
        cause = f"{package} needs {name}, and does not look in {copy.parent}, which has it"
        return Diagnosis("missing-library", cause, [_searching(environment, copy.parent)])
    major = cuda_major_of(name) or max(
        (binary.cuda_major or 0 for binary in examined.binaries), default=0
    )
    wanted = (
        library
        and major
        and library.package(major) + f"=={major}.*" * (library.toolkit_soname and major > 12)
    )
    ways = (
        [
            Remedy(
                "Install that library, and ask again",
                install(environment, _pinned(examined, wanted)),
            )
        ]
        if wanted
        else []
    )
    if library and major and examined.torch and examined.torch.cuda_major not in (None, major):
        cause = f"{package} needs {name}, of CUDA {major}, and your {torch} brings CUDA {examined.torch.cuda_major}"
        return Diagnosis("cuda-major", cause, [*remedies.for_this_torch(examined), *ways])
    cause = f"{package} needs {name}, which is not installed"
    if ways:
        return Diagnosis("missing-library", cause, ways)
    whose = "ROCm" if is_rocm_library(name) else "the system's package that has it"
    return Diagnosis(
        "missing-library", cause, [Remedy(f"Install {whose}"), remedies.rebuilding(examined)]
    )


def _pinned(examined: ExaminedPackage, wanted: str) -> str:
    """As the package itself asks for it. An installer also adds what an installed torch lacks."""
    for requirement in examined.requirements:
        if canonicalize_name(requirement.name) == requirement_name(wanted):
            return str(requirement)
    is_through_extras = any(
        requirement.name == "cuda-toolkit" for requirement in examined.requirements
    )
    return (
        f"torch=={examined.package.version}" if examined.is_torch and is_through_extras else wanted
    )


def _copy_in(environment: Environment, name: str) -> Path | None:
    folders = [folder for site in environment.path for folder in site.glob("nvidia/*/lib")]
    folders += [environment.prefix / "lib"] if environment.is_conda else []
    return next(
        (real_place(folder / name) for folder in folders if (folder / name).is_file()), None
    )


def _search_path() -> list[str]:
    return list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def _setting_search_path(environment: Environment, title: str, folders: list[str]) -> Remedy:
    words = (
        ("export", f"LD_LIBRARY_PATH={':'.join(folders)}")
        if folders
        else ("unset", "LD_LIBRARY_PATH")
    )
    return Remedy(title, line(environment, *words))


def _searching(environment: Environment, folder: Path) -> Remedy:
    return _setting_search_path(
        environment, "Have the loader look there first", [str(folder), *_search_path()]
    )


def shadowed_libraries(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Each is blamed on what loads it, which for most is torch."""
    environment, trial = examined.environment, examined.trial
    by_folder: dict[Path, list[tuple[Load, Path]]] = {}
    for name, load in trial.trace.copies().items():
        counts = cuda_library_of(name) and (examined.is_torch or examined.binary_at(load.root))
        own = (
            _copy_in(environment, name)
            if counts and not examined.binary_at(str(load.path))
            else None
        )
        if load.path and own and not load.path.samefile(own):
            by_folder.setdefault(load.path.parent, []).append((load, own))
    for folder, pairs in by_folder.items():
        (load, own), names = pairs[0], some(load.name for load, _ in pairs)
        cause = f"{examined.package} gets {names} from {folder} through {load.route}, in place of the environment's own"
        remedy = _searching(environment, own.parent)
        if load.route == "LD_LIBRARY_PATH":
            rest = [entry for entry in _search_path() if Path(os.path.realpath(entry)) != folder]
            remedy = _setting_search_path(environment, "Take that folder off the path", rest)
        is_to_blame = examined.has_failed and (
            trial.has_crashed or bool(re.search("symbol|version", trial.error))
        )
        yield Diagnosis(
            "shadowed-library",
            cause + f"\n{trial.short_error}" * is_to_blame,
            [remedy],
            "error" if is_to_blame else "warning",
        )
