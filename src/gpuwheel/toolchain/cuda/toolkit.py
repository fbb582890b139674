"""Downloads a CUDA toolkit from the first source that has it.

conda-forge is tried first. A release that it lacks comes from PyPI (CUDA 13 and newer) or from
NVIDIA's archives (older ones).
"""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.libraries import IN_EVERY_TOOLKIT, cuda_libraries, split_version
from gpuwheel.core.versions import Release
from gpuwheel.toolchain.conda.install import (
    SUBDIRS,
    PackageUnavailable,
    dependencies_of,
    install_packages,
    native_root,
)
from gpuwheel.toolchain.cuda import nvidia_wheels, redist, separate_libraries
from gpuwheel.toolchain.pins import Pins
from gpuwheel.toolchain.store import GB, Installed, ToolStore
from gpuwheel.toolchain.tools import Cuda

# These are the first major versions for which each source has an nvcc.
_FIRST_ON_CONDA = 12
_FIRST_ON_PYPI = 13
_COMPILER_PACKAGE = re.compile(r"nvcc|nvvm|crt|cudart|cuda-runtime")


def provision_cuda(
    store: ToolStore,
    platform: Platform,
    version: Release,
    libraries: Sequence[str],
    mirror: str | None = None,
) -> Cuda:
    """Return the toolkit with `libraries`, which are spelled as in the `cuda-libraries` setting."""
    names = sorted({*IN_EVERY_TOOLKIT, *(split_version(text)[0] for text in libraries)})
    separate = separate_libraries.requirements(version, libraries)
    locked = store.locked.get("cuda", ())

    def from_archives(folder: Path, why_not_conda: str = "") -> list[str]:
        source = redist.Mirror.chosen(mirror)
        try:
            return redist.install(store, source, platform, folder, version, names, separate)
        except redist.ArchiveUnavailable as error:
            raise _no_toolkit(version, libraries, f"{error.message}\n{why_not_conda}") from None

    def install_locked(folder: Path) -> list[str]:
        pins = Pins.parse(locked)
        if pins.redist or version.major < _FIRST_ON_CONDA:
            return from_archives(folder)
        if pins.conda:
            return _from_conda(store, platform, folder, pins.conda, pins.pypi)
        return _from_pypi(store, platform, folder, version, pins.pypi)

    def install(folder: Path) -> list[str]:
        if locked:
            return install_locked(folder)
        if version.major < _FIRST_ON_CONDA:
            return from_archives(folder)
        try:
            specs, wheels = _conda_specs_and_wheels(store, platform, version, names, separate)
            return _from_conda(store, platform, folder, specs, wheels)
        except PackageUnavailable as error:
            if version.major < _FIRST_ON_PYPI:
                return from_archives(folder, error.fix)
        try:
            wheels = separate_libraries.resolve(store, platform, separate)
            requirements = [_toolkit_requirement(version, names), *wheels]
            return _from_pypi(store, platform, folder, version, requirements)
        except CommandError as error:
            raise _no_toolkit(version, libraries, error.output) from None

    request: Sequence[object] = locked or [platform, names, *separate]
    size = min(1 + len(libraries), 10) * GB  # Only a few of the libraries are large.
    toolkit = store.provide(f"CUDA {version}", request, install, size)
    return cuda_in(toolkit, platform, version)


def cuda_in(toolkit: Installed, platform: Platform, version: Release) -> Cuda:
    """Find the parts of a downloaded toolkit, which each source lays out in its own way."""
    pypi_root = toolkit.folder / "nvidia" / f"cu{version.major}"
    conda_root = native_root(toolkit.folder, platform)
    if pypi_root.is_dir():
        root = pypi_root
    elif conda_root.is_dir():
        root = conda_root
    else:
        root = toolkit.folder
    target = next(root.glob("targets/*"), root)
    lib = target / "lib"
    if (lib / "x64" / "cudart.lib").exists():  # Only some toolkits for Windows have this folder.
        lib /= "x64"
    return Cuda(
        version=version,
        root=root,
        include=target / "include",
        lib=lib,
        pins=toolkit.pins,
        compiler_pins=[pin for pin in toolkit.pins if _COMPILER_PACKAGE.search(pin)],
    )


def _no_toolkit(version: Release, libraries: Sequence[str], details: str) -> GpuwheelError:
    message = f"there are no packages of CUDA {version}"
    if libraries:
        message += f" with {', '.join(libraries)}"
    fix = (
        'Let `toolkit` name another release of the same major version, or set toolchain = "system".'
    )
    return GpuwheelError(message, "\n".join([fix, *details.strip().splitlines()[:6]]))


def conda_specs(
    store: ToolStore, platform: Platform, version: Release, libraries: Sequence[str]
) -> list[str]:
    """Return the conda specs of nvcc, the headers and the named `libraries`."""
    nvcc = "cuda-nvcc-impl"  # The package cuda-nvcc would bring a second gcc.
    if version != version.series:
        # Only the metapackage knows which nvcc belongs to an update such as 12.1.1.
        for dependency in dependencies_of(store, f"cuda-compiler={version}"):
            words = dependency.split()
            if words[0] == "cuda-nvcc":
                nvcc += f" {words[1]}"
    specs = [f"cuda-version={version.series}", nvcc, "cuda-cccl", "cuda-cudart-static"]
    for name in libraries:
        # On Windows, the driver's import library is part of the runtime's package.
        if name == "driver" and platform is Platform.WIN_AMD64:
            continue
        specs.append(cuda_libraries()[name].conda.format(subdir=SUBDIRS[platform]))
    if platform is Platform.LINUX_AARCH64:
        specs.append("arm-variant * sbsa")  # Otherwise the solver may take the builds for Jetson.
    return specs


def _conda_specs_and_wheels(
    store: ToolStore,
    platform: Platform,
    version: Release,
    libraries: Sequence[str],
    separate: Sequence[str],
) -> tuple[list[str], list[str]]:
    """Return the conda specs of a toolkit, and the pins of the wheels that go with it.

    On Linux, the libraries that are released apart from the toolkit come from PyPI, as they will
    for the wheel's users. conda-forge's NCCL needs a newer libstdc++ than manylinux has, and its
    cuSPARSELt has no header.
    """
    if platform is Platform.WIN_AMD64:
        return conda_specs(store, platform, version, libraries), []
    in_toolkit = [name for name in libraries if not cuda_libraries()[name].separate]
    specs = conda_specs(store, platform, version, in_toolkit)
    return specs, separate_libraries.resolve(store, platform, separate)


def _from_conda(
    store: ToolStore, platform: Platform, folder: Path, specs: Sequence[str], wheels: Sequence[str]
) -> list[str]:
    pins = install_packages(store, folder, specs)
    if wheels:
        wheels_folder = folder / "wheels"
        pins += nvidia_wheels.install(store, platform, wheels_folder, wheels, dependencies=False)
        nvidia_wheels.link_into(next(folder.glob("targets/*")), wheels_folder)
    return pins


def _toolkit_requirement(version: Release, libraries: Sequence[str]) -> str:
    """Return the requirement of PyPI's metapackage, with an extra for every part.

    nvcc's own requirements would allow parts of later releases.
    """
    extras = ["nvcc", "crt", "nvvm", "cccl"]
    for name in libraries:
        if name != "driver" and not cuda_libraries()[name].separate:
            extras.append(name)
    return f"cuda-toolkit[{','.join(extras)}]=={version}.*"


def _from_pypi(
    store: ToolStore,
    platform: Platform,
    folder: Path,
    version: Release,
    requirements: Sequence[str],
) -> list[str]:
    pins = nvidia_wheels.install(store, platform, folder, requirements)
    if platform is Platform.WIN_AMD64:  # There, the wheels are a whole toolkit as they are.
        return pins
    root = folder / "nvidia" / f"cu{version.major}"

    # PyPI has no stubs of the driver's libraries, so they come from conda-forge.
    stubbed = ["driver"]
    if (root / "include" / "nvml.h").exists():
        stubbed.append("nvml")
    (root / "lib" / "stubs").mkdir(exist_ok=True)
    for name in stubbed:
        library = cuda_libraries()[name]
        package = library.conda.format(subdir=SUBDIRS[platform])
        install_packages(store, folder / name, [f"{package}={version.major}"], dependencies=False)
        stub = f"stubs/{library.files[0]}.so"
        (root / "lib" / stub).symlink_to(next((folder / name).rglob(stub)))

    (root / "lib64").symlink_to("lib")
    nvidia_wheels.link_into(root, folder)
    return pins
