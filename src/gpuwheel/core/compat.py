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
    return tomllib.loads(
        (Path(__file__).parent / "data" / f"{name}.toml").read_text(encoding="utf-8")
    )


@dataclass(frozen=True)
class TorchFacts:
    release: Release
    # "partial": newer builds may be missing from the lists. "guess": the lists are an older torch's.
    certainty: Literal["full", "partial", "guess"]
    pypi_cuda: Release
    pythons: Mapping[Platform, frozenset[Python]]
    builds: Mapping[Platform, tuple[Accelerator, ...]]
    new_abi_builds: tuple[str, ...] | None  # None: all of them
    pythons_not_on_pypi: frozenset[Python]

    def is_on_pypi(self, build: Accelerator, platform: Platform, python: Python | None) -> bool:
        return build == self.pypi_build(platform) and python not in self.pythons_not_on_pypi

    def pypi_build(self, platform: Platform) -> Accelerator:
        is_arm_cuda = platform is Platform.LINUX_AARCH64 and self.release >= _FIRST_ARM_CUDA_ON_PYPI
        return (
            Accelerator("cuda", self.pypi_cuda)
            if platform is Platform.LINUX_X86_64 or is_arm_cuda
            else CPU
        )

    def cxx11_abi(self, build: Accelerator, platform: Platform) -> bool:
        if self.new_abi_builds is None or (
            platform is Platform.LINUX_AARCH64 and build.kind == "cuda"
        ):
            return True
        return str(build) in self.new_abi_builds


@dataclass(frozen=True)
class CudaFacts:
    known: bool
    archs: frozenset[Arch]
    default_targets: Targets
    gcc: int
    msvc: range  # of _MSC_VER


def known_pythons() -> list[Python]:
    return [Python.parse(text) for text in read_data("compat")["python"]]


@cache
def torch_releases() -> tuple[Release, ...]:
    entries = read_data("compat")["torch"].values()
    return tuple(sorted(Release.parse(text) for entry in entries for text in entry["releases"]))


@cache
def cuda_series() -> tuple[Release, ...]:
    return tuple(sorted(map(Release.parse, read_data("compat")["cuda"])))


@cache
def torch_facts(torch: Torch) -> TorchFacts | None:
    """The facts of `torch`, guessed if it is newer than the data; None if there is no such torch."""
    newest = torch_releases()[-1]
    if not torch.release.parts:
        return replace(
            _released(newest),
            release=Release((newest.major, newest.parts[1] + 1, 0)),
            certainty="guess",
        )
    series = [release for release in torch_releases() if release.within(torch.release.series)]
    if not series:
        guess = replace(_released(newest), release=torch.release, certainty="guess")
        return guess if torch.release > newest else None
    if torch.nightly:
        return replace(_released(series[0]), certainty="guess")
    if len(torch.release.parts) == 2:
        return _released(series[-1])
    return _released(torch.release)


def _released(release: Release) -> TorchFacts:
    entry = read_data("compat")["torch"][str(release.series)]
    patch = entry.get("patch", {}).get(str(release), {})
    cuda = entry["cuda"] | patch.get("cuda", {})
    entry = entry | patch
    pythons, builds = {}, {}
    for platform in Platform:
        is_main = platform is Platform.LINUX_X86_64
        lacking = [] if is_main else entry.get("python-x86-only", [])
        if platform is Platform.WIN_AMD64:
            lacking = [*lacking, *entry.get("python-linux-only", [])]
        pythons[platform] = frozenset(
            Python.parse(text) for text in entry["python"] if text not in lacking
        )
        builds[platform] = (
            *(
                Accelerator("cuda", Release.parse(v))
                for v in cuda.get(platform, cuda["linux_x86_64"])
            ),
            *(Accelerator("rocm", Release.parse(v)) for v in entry["rocm"] if is_main),
            CPU,
        )
    return TorchFacts(
        release=release,
        certainty="partial" if entry.get("partial") else "full",
        pypi_cuda=Release.parse(entry["pypi-cuda"]),
        pythons=pythons,
        builds=builds,
        new_abi_builds=None if entry["cxx11-abi"] is True else tuple(entry["cxx11-abi"]),
        pythons_not_on_pypi=frozenset(map(Python.parse, entry.get("python-not-on-pypi", []))),
    )


def cxx11_abi(cell: Cell) -> bool:
    """The C++ ABI that a cell is built with: the one that it names, or else its torch's."""
    if cell.cxx11_abi is not None:
        return cell.cxx11_abi
    facts = torch_facts(cell.torch) if cell.torch else None
    return facts is None or facts.cxx11_abi(cell.torch_build or cell.accelerator, cell.platform)


def is_for_vendor_torch(cell: Cell) -> bool:
    """Whether it was built against such a torch, or needs one since its C++ ABI is not that of PyTorch's own."""
    return cell.vendor_torch or cxx11_abi(cell) != cxx11_abi(replace(cell, cxx11_abi=None))


@cache
def cuda_facts(toolkit: Release) -> CudaFacts | None:
    """The facts of a toolkit, guessed if it is newer than the data; None if gpuwheel cannot use it."""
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
    """The known toolkits that compile for `arch`, oldest first."""
    return [
        series for series in cuda_series() if (facts := cuda_facts(series)) and arch in facts.archs
    ]


def default_rocm_targets() -> Targets:
    return Targets.parse(read_data("compat")["rocm"]["default-archs"])
