"""GPU code as it lies in a binary, whoever's GPU it is for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.versions import Release

Kind = Literal["sass", "ptx", "lto", "gfx", "unknown"]


@dataclass(frozen=True, slots=True)
class Image:
    kind: Kind
    arch: Arch
    size: int  # as stored
    toolkit: Release | None = None  # the CUDA that made it, where the image tells
    is_zstd: bool = False
    is_empty: bool = False  # machine code without a single function


@dataclass(frozen=True)
class CodeContainer:
    """The GPU code of one source file: a fat binary, or a HIP bundle."""

    images: tuple[Image, ...]
    is_relocatable: bool = False  # an input of the device linker, kept beside the linked code

    @property
    def is_empty(self) -> bool:
        """As for a source file without kernels. Every link by nvcc adds one, for whatever targets it is given."""
        machine_code = [image for image in self.images if image.kind == "sass"]
        return bool(machine_code) and all(image.is_empty for image in machine_code)

    @cached_property
    def targets(self) -> Targets:
        return targets_of(self.images)


def targets_of(images: Iterable[Image]) -> Targets:
    found = {(image.kind, image.arch) for image in images}
    return Targets.of(
        (a for kind, a in found if kind in ("sass", "gfx")),
        (a for kind, a in found if kind == "ptx"),
    )
