"""A Python environment that exists already, and its machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gpuwheel.core.arch import Arch
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.versions import Python, Release

if TYPE_CHECKING:  # slow to import
    from packaging.version import Version


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: Arch
    handle: str = ""  # what makes it the only one that a process sees

    @classmethod
    def from_json(cls, data: Mapping[str, str]) -> Self:
        return cls(data["name"], Arch.parse(data["arch"]), data["handle"])


@dataclass(frozen=True)
class Driver:
    """NVIDIA's."""

    version: str
    branch: int | None
    fault: str = ""  # why it does not start


@dataclass(frozen=True)
class InstalledTorch:
    version: "Version"  # as torch says it
    listed_version: "Version"  # as installers see it: on PyPI, without a label
    build: Accelerator
    cxx11_abi: bool
    site: Path  # the folder that holds it
    is_vendors: bool  # as opposed to being one of PyTorch's own releases or nightlies
    is_condas: bool

    @property
    def release(self) -> Release:
        return Release((*self.version.release, 0)[:3])

    def __str__(self) -> str:
        return f"torch {self.version}"


@dataclass(frozen=True)
class Environment:
    executable: Path
    python: Python
    python_version: str
    platform: Platform
    prefix: Path
    include: Path
    path: Sequence[Path]  # where it looks for packages
    has_pip: bool
    glibc: Release | None
    torch: InstalledTorch | None
    driver: Driver | None
    gpus: Sequence[Gpu]
    is_supposed: bool = False  # the driver or the GPUs are those of another machine

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def archs(self) -> list[Arch]:
        return sorted({gpu.arch for gpu in self.gpus})

    @property
    def gpu_names(self) -> dict[Arch, str]:
        return {gpu.arch: gpu.name for gpu in reversed(self.gpus)}

    @property
    def driver_branch(self) -> int | None:
        return self.driver.branch if self.driver else None
