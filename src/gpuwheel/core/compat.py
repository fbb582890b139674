"""What PyTorch has built and what each toolkit accepts, read from data/compat.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.cell import CPU, Accelerator, Cell, Platform
from gpuwheel.core.versions import Python, Release, Torch

_FIRST_ARM_CUDA_ON_PYPI = Release((2, 11))


@cache
def read_data(name: str) -> dict[str, Any]:
    """Return the contents of data/NAME.toml."""
    path = Path(__file__).parent / "data" / f"{name}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))


@dataclass(frozen=True)
class TorchFacts:
    """The Pythons and accelerators that PyTorch has built one release for."""

    release: Release
    # With "partial", newer builds may be missing from the lists. With "guess", the lists are those
    # of an older torch.
    certainty: Literal["full", "partial", "guess"]
    pypi_cuda: Release
    pythons: Mapping[Platform, frozenset[Python]]
    builds: Mapping[Platform, tuple[Accelerator, ...]]
    new_abi_builds: tuple[str, ...] | None  # None means that all builds have the new C++ ABI
    pythons_not_on_pypi: frozenset[Python]

    def is_on_pypi(self, build: Accelerator, platform: Platform, python: Python | None) -> bool:
        return build == self.pypi_build(platform) and python not in self.pythons_not_on_pypi

    def pypi_build(self, platform: Platform) -> Accelerator:
        """Return the build of this torch that PyPI has for `platform`."""
        is_arm_cuda = platform is Platform.LINUX_AARCH64 and self.release >= _FIRST_ARM_CUDA_ON_PYPI
        if platform is Platform.LINUX_X86_64 or is_arm_cuda:
            return Accelerator("cuda", self.pypi_cuda)
        return CPU

    def cxx11_abi(self, build: Accelerator, platform: Platform) -> bool:
        """Whether that build of this torch uses the new C++ ABI."""
        if self.new_abi_builds is None:
            return True
        if platform is Platform.LINUX_AARCH64 and build.kind == "cuda":
            return True
        return str(build) in self.new_abi_builds


@dataclass(frozen=True)
class CudaFacts:
    """The architectures and host compilers that one CUDA toolkit supports."""

    known: bool  # False for a toolkit that is newer than the data
    archs: frozenset[Arch]
    default_targets: Targets
    gcc: int
    msvc: range  # the values of _MSC_VER that nvcc accepts


def known_pythons() -> list[Python]:
    return [Python.parse(text) for text in read_data("compat")["python"]]


@cache
def torch_releases() -> tuple[Release, ...]:
    releases: list[Release] = []
    for entry in read_data("compat")["torch"].values():
        releases += map(Release.parse, entry["releases"])
    return tuple(sorted(releases))


@cache
def cuda_series() -> tuple[Release, ...]:
    return tuple(sorted(map(Release.parse, read_data("compat")["cuda"])))


@cache
def torch_facts(torch: Torch) -> TorchFacts | None:
    """Return the facts of `torch`, or None if there is no such torch.

    They are guessed for a torch that is newer than the data.
    """
    newest = torch_releases()[-1]
    if not torch.release.parts:  # the newest nightly
        upcoming = Release((newest.major, newest.parts[1] + 1, 0))
        return replace(_released(newest), release=upcoming, certainty="guess")
    series = [release for release in torch_releases() if release.within(torch.release.series)]
    if not series:
        if torch.release <= newest:
            return None
        return replace(_released(newest), release=torch.release, certainty="guess")
    if torch.nightly:
        return replace(_released(series[0]), certainty="guess")
    if len(torch.release.parts) == 2:
        return _released(series[-1])
    return _released(torch.release)


def _released(release: Release) -> TorchFacts:
    """Read the entry of the release's series, with any changes of that patch release."""
    series = read_data("compat")["torch"][str(release.series)]
    patch = series.get("patch", {}).get(str(release), {})
    entry = series | patch
    entry["cuda"] = series["cuda"] | patch.get("cuda", {})
    new_abi_builds = None
    if entry["cxx11-abi"] is not True:
        new_abi_builds = tuple(entry["cxx11-abi"])
    return TorchFacts(
        release=release,
        certainty="partial" if entry.get("partial") else "full",
        pypi_cuda=Release.parse(entry["pypi-cuda"]),
        pythons={platform: _pythons_on(platform, entry) for platform in Platform},
        builds={platform: _builds_on(platform, entry) for platform in Platform},
        new_abi_builds=new_abi_builds,
        pythons_not_on_pypi=frozenset(map(Python.parse, entry.get("python-not-on-pypi", []))),
    )


def _pythons_on(platform: Platform, entry: Mapping[str, Any]) -> frozenset[Python]:
    pythons = set(entry["python"])
    if platform is not Platform.LINUX_X86_64:
        pythons -= set(entry.get("python-x86-only", []))
    if platform is Platform.WIN_AMD64:
        pythons -= set(entry.get("python-linux-only", []))
    return frozenset(map(Python.parse, pythons))


def _builds_on(platform: Platform, entry: Mapping[str, Any]) -> tuple[Accelerator, ...]:
    cudas = entry["cuda"].get(platform, entry["cuda"]["linux_x86_64"])
    builds = [Accelerator("cuda", Release.parse(version)) for version in cudas]
    if platform is Platform.LINUX_X86_64:
        builds += [Accelerator("rocm", Release.parse(version)) for version in entry["rocm"]]
    return (*builds, CPU)


def cxx11_abi(cell: Cell) -> bool:
    """Whether a cell uses the new C++ ABI. Unless it names one, it follows its torch."""
    if cell.cxx11_abi is not None:
        return cell.cxx11_abi
    facts = torch_facts(cell.torch) if cell.torch else None
    return facts is None or facts.cxx11_abi(cell.torch_build or cell.accelerator, cell.platform)


def is_for_vendor_torch(cell: Cell) -> bool:
    """Whether the cell's wheel needs a torch that PyTorch did not build.

    It does if it was built against such a torch, or with another C++ ABI than PyTorch's.
    """
    return cell.vendor_torch or cxx11_abi(cell) != cxx11_abi(replace(cell, cxx11_abi=None))


@cache
def cuda_facts(toolkit: Release) -> CudaFacts | None:
    """Return the facts of a toolkit, or None if gpuwheel cannot use it.

    They are guessed for a toolkit that is newer than the data.
    """
    series = min(toolkit.series, cuda_series()[-1])
    entry = read_data("compat")["cuda"].get(str(series))
    if entry is None:
        return None
    return CudaFacts(
        known=series == toolkit.series,
        archs=frozenset(Targets.parse(entry["archs"]).archs),
        default_targets=Targets.parse(entry["default-archs"]),
        gcc=entry["gcc"],
        msvc=range(*entry["msvc"]),
    )


def toolkits_for(arch: Arch) -> list[Release]:
    """Return the known toolkits that compile for `arch`, oldest first."""
    toolkits = []
    for series in cuda_series():
        facts = cuda_facts(series)
        if facts and arch in facts.archs:
            toolkits.append(series)
    return toolkits


def default_rocm_targets() -> Targets:
    return Targets.parse(read_data("compat")["rocm"]["default-archs"])
