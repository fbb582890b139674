"""Which GPUs a binary's code runs on, and under which driver.

Each container is judged by itself: a kernel is launched from its own, whatever the others hold.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.arch import Arch
from gpuwheel.core.gpus import ZSTD_DRIVER, driver_for
from gpuwheel.core.versions import Release
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.gpu_code import CodeContainer

Way = Literal["native", "jit", "none"]
_PORTABLE_AMD_CODE = Arch("amdgcnspirv")


@dataclass(frozen=True)
class Coverage:
    """How many of a binary's containers run on one GPU in each way."""

    native: int
    jit: int
    none: int
    jit_toolkit: Release | None  # the newest whose PTX the driver would have to compile

    @property
    def total(self) -> int:
        return self.native + self.jit + self.none

    @property
    def verdict(self) -> Way | Literal["partial"]:
        if self.none:
            return "none" if self.none == self.total else "partial"
        return "jit" if self.jit else "native"


def coverage(binary: Binary, gpu: Arch) -> Coverage | None:
    """None if it has no code for that vendor's GPUs at all."""
    ours = [c for c in binary.kernels if any(bool(i.arch.gfx) == bool(gpu.gfx) for i in c.images)]
    inputs = [_way(container, gpu) for container in ours if container.is_relocatable]
    ways = [_way(container, gpu) for container in ours if not container.is_relocatable] or inputs
    if inputs and all(
        way != "none" for way, _ in inputs
    ):  # the driver can link them again, from their PTX
        relinked = max((toolkit for _, toolkit in inputs if toolkit), default=None)
        ways = [
            ("jit", relinked) if way == "none" and relinked else (way, toolkit)
            for way, toolkit in ways
        ]
    counts = Counter(way for way, _ in ways)
    newest = max((toolkit for _, toolkit in ways if toolkit), default=None)
    return Coverage(counts["native"], counts["jit"], counts["none"], newest) if ways else None


def _way(container: CodeContainer, gpu: Arch) -> tuple[Way, Release | None]:
    if any(arch.runs_on(gpu) for arch in container.targets.archs):
        return "native", None
    for image in container.images:
        if image.arch == _PORTABLE_AMD_CODE or (image.kind == "ptx" and image.arch.jits_on(gpu)):
            return "jit", image.toolkit
    return "none", None


def driver_floor(binary: Binary) -> tuple[int, str] | None:
    """The oldest NVIDIA driver branch that loads its machine code, and why."""
    if binary.cuda_major is None:
        return None
    floor = driver_for(Release((binary.cuda_major,)))
    if floor < ZSTD_DRIVER and any(image.is_zstd for image in binary.images):
        return ZSTD_DRIVER, "its code is compressed with zstd"
    return floor, f"it is built with CUDA {binary.cuda_major}"
