"""A CUDA toolkit from conda-forge. Releases that it lacks come from PyPI (13.x) or NVIDIA's archives (older)."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.libraries import cuda_libraries, split_version
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.conda.install import (
    SUBDIRS,
    PackageUnavailable,
    dependencies_of,
    install_packages,
    native_root,
)
from gpuwheel.toolchain.cuda import nvidia_wheels, redist, separate_libraries
from gpuwheel.toolchain.store import GB, Installed, ToolStore
from gpuwheel.toolchain.tools import Cuda

_ALWAYS = ("cudart", "driver")
_COMPILER_PACKAGE = re.compile(r"nvcc|nvvm|crt|cudart|cuda-runtime")


def provision_cuda(
    store: ToolStore,
    platform: Platform,
    version: Release,
    libraries: Sequence[str],
    mirror: str | None = None,
) -> Cuda:
    names = sorted({*_ALWAYS, *(split_version(text)[0] for text in libraries)})
    separate = separate_libraries.requirements(version, libraries)
    locked = store.locked.get("cuda")

    def from_archives(folder: Path, why_not_conda: str = "") -> list[str]:
        try:
            return redist.install(
                store, redist.Mirror.chosen(mirror), platform, folder, version, names, separate
            )
        except redist.ArchiveUnavailable as error:
            raise _no_toolkit(version, libraries, f"{error.message}\n{why_not_conda}") from None

    def install(folder: Path) -> list[str]:
        if (
            redist.release_in(locked or ()) or version.major < 12
        ):  # conda-forge has no nvcc before 12
            return from_archives(folder)
        if locked and "==" in locked[0]:
            return _from_pypi(store, platform, folder, version, locked)
        try:
            return _from_conda(store, platform, folder, version, names, separate)
        except PackageUnavailable as error:
            if locked:
                raise
            if version.major < 13:  # before 13, PyPI's packages have no nvcc
                return from_archives(folder, error.fix)
        try:
            pins = separate_libraries.resolve(store, platform, separate)
            return _from_pypi(
                store, platform, folder, version, [_toolkit_requirement(version, names), *pins]
            )
        except CommandError as error:
            raise _no_toolkit(version, libraries, error.output) from None

    size = min(1 + len(libraries), 10) * GB  # only a few libraries are large
    toolkit = store.provide(
        f"CUDA {version}", locked or [platform, names, *separate], install, size
    )
    return cuda_in(toolkit, platform, version)


def cuda_in(toolkit: Installed, platform: Platform, version: Release) -> Cuda:
    """Each source has its own layout. On Windows, only some have their libraries in lib/x64."""
    places = (
        toolkit.folder / "nvidia" / f"cu{version.major}",
        native_root(toolkit.folder, platform),
    )
    root = next(filter(Path.is_dir, places), toolkit.folder)
    target = next(root.glob("targets/*"), root)
    return Cuda(
        version=version,
        root=root,
        include=target / "include",
        lib=next((file.parent for file in target.glob("lib/x64/cudart.lib")), target / "lib"),
        pins=toolkit.pins,
        compiler_pins=[pin for pin in toolkit.pins if _COMPILER_PACKAGE.search(pin)],
    )


def _no_toolkit(version: Release, libraries: Sequence[str], details: str) -> GpuwheelError:
    wanted = f"CUDA {version}" + (f" with {', '.join(libraries)}" if libraries else "")
    fix = (
        'Let `toolkit` name another release of the same major version, or set toolchain = "system".'
    )
    return GpuwheelError(
        f"there are no packages of {wanted}", "\n".join([fix, *details.strip().splitlines()[:6]])
    )


def conda_specs(
    store: ToolStore, platform: Platform, version: Release, libraries: Sequence[str]
) -> list[str]:
    nvcc = "cuda-nvcc-impl"  # cuda-nvcc itself would bring a second gcc
    if version != version.series:  # only the metapackage knows which nvcc an update has
        parts = (spec.split() for spec in dependencies_of(store, f"cuda-compiler={version}"))
        nvcc += "".join(f" {part[1]}" for part in parts if part[0] == "cuda-nvcc")
    if (
        platform is Platform.WIN_AMD64
    ):  # where the driver's link library is part of the runtime's package
        libraries = [name for name in libraries if name != "driver"]
    packages = [cuda_libraries()[name].conda.format(subdir=SUBDIRS[platform]) for name in libraries]
    if platform is Platform.LINUX_AARCH64:  # or the solver may take the builds for Jetson boards
        packages.append("arm-variant * sbsa")
    return [f"cuda-version={version.series}", nvcc, "cuda-cccl", "cuda-cudart-static", *packages]


def _from_conda(
    store: ToolStore,
    platform: Platform,
    folder: Path,
    version: Release,
    libraries: Sequence[str],
    separate: Sequence[str],
) -> list[str]:
    """On Linux, what is released apart from the toolkit comes from PyPI, as it will for the wheel's users.

    conda-forge's NCCL needs a newer libstdc++ than manylinux has, and its cuSPARSELt has no header.
    """
    if locked := store.locked.get("cuda"):
        specs, wheels = (
            [pin for pin in locked if "==" not in pin],
            [pin for pin in locked if "==" in pin],
        )
    else:
        apart = [
            name
            for name in libraries
            if cuda_libraries()[name].separate and platform is not Platform.WIN_AMD64
        ]
        specs = conda_specs(
            store, platform, version, [name for name in libraries if name not in apart]
        )
        wheels = separate_libraries.resolve(store, platform, separate) if apart else []
    pins = install_packages(store, folder, specs)
    if wheels:
        pins += nvidia_wheels.install(
            store, platform, folder / "wheels", wheels, dependencies=False
        )
        nvidia_wheels.link_into(next(folder.glob("targets/*")), folder / "wheels")
    return pins


def _toolkit_requirement(version: Release, libraries: Sequence[str]) -> str:
    """Every part is named through the metapackage: nvcc's own requirements admit parts of later releases."""
    wanted = [cuda_libraries()[name] for name in libraries if name != "driver"]
    extras = [
        "nvcc",
        "crt",
        "nvvm",
        "cccl",
        *(library.name for library in wanted if not library.separate),
    ]
    return f"cuda-toolkit[{','.join(extras)}]=={version}.*"


def _from_pypi(
    store: ToolStore,
    platform: Platform,
    folder: Path,
    version: Release,
    requirements: Sequence[str],
) -> list[str]:
    pins = nvidia_wheels.install(store, platform, folder, requirements)
    if platform is Platform.WIN_AMD64:  # they are a whole toolkit as they are
        return pins
    root = folder / "nvidia" / f"cu{version.major}"
    (root / "lib" / "stubs").mkdir(exist_ok=True)
    for name in [
        "driver",
        *["nvml"] * (root / "include" / "nvml.h").exists(),
    ]:  # PyPI has no stub of either
        library = cuda_libraries()[name]
        package, stub = (
            library.conda.format(subdir=SUBDIRS[platform]),
            f"stubs/{library.files[0]}.so",
        )
        install_packages(store, folder / name, [f"{package}={version.major}"], dependencies=False)
        (root / "lib" / stub).symlink_to(next((folder / name).rglob(stub)))
    (root / "lib64").symlink_to("lib")
    nvidia_wheels.link_into(root, folder)
    return pins
