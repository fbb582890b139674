"""The GPU code in a binary, in the same terms for NVIDIA and AMD."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.versions import Release

Kind = Literal["sass", "ptx", "lto", "gfx", "unknown"]


@dataclass(frozen=True, slots=True)
class Image:
    """The code of one source file for one architecture."""

    kind: Kind
    arch: Arch
    size: int  # This is its size as stored, which may be compressed.
    toolkit: Release | None = None  # This is the CUDA version that made it, if the image shows it.
    is_zstd: bool = False
    is_empty: bool = False  # If so, it is machine code without a single function.


@dataclass(frozen=True)
class CodeContainer:
    """The GPU code of one source file: a fat binary, or a HIP bundle."""

    images: tuple[Image, ...]
    is_relocatable: bool = False  # If so, it is an input of the device linker, kept in the file.

    @property
    def is_empty(self) -> bool:
        """Whether its machine code has no function, as for a source file without kernels.

        Every link by nvcc adds such a container, for whatever architectures it is given.
        """
        machine_code = [image for image in self.images if image.kind == "sass"]
        return bool(machine_code) and all(image.is_empty for image in machine_code)

    @cached_property
    def targets(self) -> Targets:
        return targets_of(self.images)


def images_in(containers: Iterable[CodeContainer]) -> list[Image]:
    """Return all the images of these containers."""
    images: list[Image] = []
    for container in containers:
        images += container.images
    return images


def targets_of(images: Iterable[Image]) -> Targets:
    """Return the architectures for which these images have machine code, and those with PTX."""
    machine_code = set()
    ptx = set()
    for image in images:
        if image.kind in ("sass", "gfx"):
            machine_code.add(image.arch)
        elif image.kind == "ptx":
            ptx.add(image.arch)
    return Targets.of(machine_code, ptx)
