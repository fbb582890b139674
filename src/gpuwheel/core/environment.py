"""Describes a Python environment that the user already has, and the machine that it is on."""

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
    """One GPU of a machine."""

    name: str
    arch: Arch
    handle: str = ""  # the value that selects it, as in CUDA_VISIBLE_DEVICES

    @classmethod
    def from_json(cls, data: Mapping[str, str]) -> Self:
        return cls(data["name"], Arch.parse(data["arch"]), data["handle"])


@dataclass(frozen=True)
class Driver:
    """The NVIDIA driver of a machine."""

    version: str
    branch: int | None  # that of its libcuda, which cuda-compat makes newer than `version`
    fault: str = ""  # why it does not start


@dataclass(frozen=True)
class InstalledTorch:
    """The torch that an environment has."""

    version: "Version"  # torch.__version__
    listed_version: "Version"  # the version in its metadata, which on PyPI has no label
    build: Accelerator
    cxx11_abi: bool
    site: Path  # the folder that holds it
    is_vendors: bool  # it is neither a release nor a nightly of PyTorch's own
    is_condas: bool

    @property
    def release(self) -> Release:
        return Release((*self.version.release, 0)[:3])

    def __str__(self) -> str:
        return f"torch {self.version}"


@dataclass(frozen=True)
class Environment:
    """A Python interpreter with its packages, and the GPUs that it can use."""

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
    is_supposed: bool = False  # --gpu or --driver has replaced the machine's own
    is_externally_managed: bool = False  # installers refuse to change it, as with Debian's Python
    user_site: Path | None = None  # where `pip install --user` puts packages

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    @property
    def archs(self) -> list[Arch]:
        return sorted({gpu.arch for gpu in self.gpus})

    @property
    def gpu_names(self) -> dict[Arch, str]:
        """The name of the first GPU of each architecture."""
        return {gpu.arch: gpu.name for gpu in reversed(self.gpus)}

    @property
    def driver_branch(self) -> int | None:
        return self.driver.branch if self.driver else None
