"""What PyTorch has built and what each toolkit accepts, read from data/compat.toml.

A command may add the newer torches that the package index has, with `set_new_torches`.
"""

import tomllib
from collections.abc import Mapping, Sequence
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
    # of an older torch. With "found", they have only what the package index shows.
    certainty: Literal["full", "partial", "guess", "found"]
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


@dataclass(frozen=True)
class NewTorch:
    """A series of torch that is newer than the data. Its fields are text, as they are in JSON."""

    release: str  # the newest of the series
    cuda: str  # that of its wheels for Linux on PyPI
    pythons: dict[str, list[str]]  # by platform

    @property
    def series(self) -> Release:
        return Release.parse(self.release).series


_new_torches: dict[Release, NewTorch] = {}


def new_torches() -> list[NewTorch]:
    return list(_new_torches.values())


def set_new_torches(torches: Sequence[NewTorch]) -> None:
    """Let these torches count as known in this process. Call it before the settings are read."""
    _new_torches.clear()
    _new_torches.update({torch.series: torch for torch in torches})
    torch_releases.cache_clear()
    torch_facts.cache_clear()


def newest_shipped_torch() -> Release:
    """Return the newest series in the data itself."""
    return max(map(Release.parse, read_data("compat")["torch"]))


def new_cudas() -> list[Release]:
    """Return the CUDA versions beyond the data that a new torch is built for."""
    cudas = {Release.parse(torch.cuda) for torch in new_torches()}
    return sorted(cuda for cuda in cudas if cuda > cuda_series()[-1])


def known_pythons() -> list[Python]:
    pythons = {Python.parse(text) for text in read_data("compat")["python"]}
    for torch in new_torches():
        for text in torch.pythons[Platform.LINUX_X86_64]:
            pythons.add(Python(Python.parse(text).minor))
    return sorted(pythons)


@cache
def torch_releases() -> tuple[Release, ...]:
    releases: list[Release] = []
    for entry in read_data("compat")["torch"].values():
        releases += map(Release.parse, entry["releases"])
    for torch in new_torches():
        last_patch = (*Release.parse(torch.release).parts, 0)[2]
        releases += [Release((*torch.series.parts, patch)) for patch in range(last_patch + 1)]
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
    if release.series in _new_torches:
        return _found(release, _new_torches[release.series])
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


def _found(release: Release, torch: NewTorch) -> TorchFacts:
    """Return the facts of a new torch. PyTorch builds the CUDA of PyPI for every platform."""
    cuda = Release.parse(torch.cuda)
    pythons = {}
    for platform in Platform:
        pythons[platform] = frozenset(map(Python.parse, torch.pythons[platform]))
    return TorchFacts(
        release=release,
        certainty="found",
        pypi_cuda=cuda,
        pythons=pythons,
        builds=dict.fromkeys(Platform, (Accelerator("cuda", cuda), CPU)),
        new_abi_builds=None,
        pythons_not_on_pypi=frozenset(),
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
