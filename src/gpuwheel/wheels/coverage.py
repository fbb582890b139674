"""Works out which GPUs a binary's code runs on, and which driver it needs.

Each container counts separately, since a kernel can be launched only from its own container.
"""

from collections import Counter
from collections.abc import Iterable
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
    """How many of a binary's containers run on one GPU: as machine code, by JIT, or not at all."""

    native: int
    jit: int
    none: int
    jit_toolkit: Release | None  # This is the newest CUDA whose PTX the driver must compile.

    @property
    def total(self) -> int:
        return self.native + self.jit + self.none

    @property
    def verdict(self) -> Way | Literal["partial"]:
        if self.none:
            return "none" if self.none == self.total else "partial"
        return "jit" if self.jit else "native"


def coverage(binary: Binary, gpu: Arch) -> Coverage | None:
    """Return how the binary runs on a GPU, or None if it has no code for that GPU's vendor."""
    linked = []
    relocatable = []
    for container in binary.kernels:
        if not any(bool(image.arch.gfx) == bool(gpu.gfx) for image in container.images):
            continue
        if container.is_relocatable:
            relocatable.append(_way(container, gpu))
        else:
            linked.append(_way(container, gpu))
    ways = linked or relocatable
    if not ways:
        return None

    relinked = _relinking_toolkit(relocatable)
    counts: Counter[Way] = Counter()
    toolkits = []
    for way, toolkit in ways:
        if way == "none" and relinked:
            counts["jit"] += 1
            toolkits.append(relinked)
            continue
        counts[way] += 1
        if toolkit:
            toolkits.append(toolkit)
    return Coverage(counts["native"], counts["jit"], counts["none"], max(toolkits, default=None))


def joint_coverage(binaries: Iterable[Binary], gpu: Arch) -> Coverage | None:
    """Return the sum of these binaries' coverages, or None if none of them has one."""
    parts = []
    for binary in binaries:
        part = coverage(binary, gpu)
        if part:
            parts.append(part)
    if not parts:
        return None
    return Coverage(
        native=sum(part.native for part in parts),
        jit=sum(part.jit for part in parts),
        none=sum(part.none for part in parts),
        jit_toolkit=max((part.jit_toolkit for part in parts if part.jit_toolkit), default=None),
    )


def _relinking_toolkit(relocatable: list[tuple[Way, Release | None]]) -> Release | None:
    """Return the newest CUDA of the relocatable code's PTX, if the driver can link it all again."""
    if any(way == "none" for way, _ in relocatable):
        return None
    return max((toolkit for _, toolkit in relocatable if toolkit), default=None)


def _way(container: CodeContainer, gpu: Arch) -> tuple[Way, Release | None]:
    """Return how a container runs on a GPU, and the CUDA version of the PTX that this needs."""
    if any(arch.runs_on(gpu) for arch in container.targets.archs):
        return "native", None
    for image in container.images:
        if image.arch == _PORTABLE_AMD_CODE or (image.kind == "ptx" and image.arch.jits_on(gpu)):
            return "jit", image.toolkit
    return "none", None


def driver_floor(binary: Binary) -> tuple[int, str] | None:
    """Return the oldest NVIDIA driver branch that loads the binary's machine code, and why."""
    if binary.cuda_major is None:
        return None
    floor = driver_for(Release((binary.cuda_major,)))
    if floor < ZSTD_DRIVER and any(image.is_zstd for image in binary.images):
        return ZSTD_DRIVER, "its code is compressed with zstd"
    return floor, f"it is built with CUDA {binary.cuda_major}"
