"""GPU architectures, and the sets of them that a build compiles for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

_NVIDIA = re.compile(r"(?:sm[_-]?|compute_)?([1-9][0-9]?)\.?([0-9])([af]?)")
_AMD = re.compile(r"gfx([0-9]{1,2}[0-9a-f]{2}|[0-9]+(-[0-9]+)?-generic)(:(xnack|sramecc)[+-])*")
_AMD_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9[45]?",
    "gfx10-1-generic": "gfx101?",
    "gfx10-3-generic": "gfx103?",
    "gfx11-generic": "gfx11[05]?",
    "gfx12-generic": "gfx120?",
}


@dataclass(frozen=True, order=True)
class Arch:
    """An NVIDIA compute capability such as 90, 90a or 100f, or an AMD target such as gfx942."""

    gfx: str = ""
    number: int = 0
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        spelling = text.strip().lower()
        if _AMD.fullmatch(spelling):
            return cls(gfx=spelling)
        match = _NVIDIA.fullmatch(spelling)
        if match:
            return cls(number=int(match[1] + match[2]), suffix=match[3])
        raise ValueError(
            f"{text!r} is not a GPU architecture such as 9.0, sm_90a, 12.0+PTX or gfx942"
        )

    @property
    def dotted(self) -> str:
        return self.gfx or f"{self.number // 10}.{self.number % 10}{self.suffix}"

    @property
    def long_name(self) -> str:
        return self.gfx or f"sm_{self}"

    def runs_on(self, gpu: "Arch") -> bool:
        """Whether machine code for this architecture runs on `gpu`."""
        if self.gfx or gpu.gfx:
            return _amd_code_runs_on(self.gfx, gpu.gfx)
        if self.suffix == "a":
            return self.number == gpu.number
        has_same_major = self.number // 10 == gpu.number // 10
        return has_same_major and self.number <= gpu.number

    def jits_on(self, gpu: "Arch") -> bool:
        """Whether the driver can compile PTX of this architecture for `gpu`."""
        if self.suffix or gpu.gfx:
            return self.runs_on(gpu)
        return self.number <= gpu.number

    def __str__(self) -> str:
        return self.gfx or f"{self.number}{self.suffix}"


def _amd_code_runs_on(target: str, gpu: str) -> bool:
    """Compare two names such as gfx90a:xnack+, in which each feature is on, off or left open."""
    target_chip, *target_features = target.split(":")
    gpu_chip, *gpu_features = gpu.split(":")
    for wanted in target_features:
        for present in gpu_features:
            if wanted[:-1] == present[:-1] and wanted != present:
                return False
    if target_chip == gpu_chip:
        return True
    return fnmatchcase(gpu_chip, _AMD_FAMILIES.get(target_chip, target_chip))


@dataclass(frozen=True)
class Targets:
    """The architectures that get machine code, and those that get PTX."""

    archs: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()

    @classmethod
    def of(cls, archs: Iterable[Arch], ptx: Iterable[Arch] = ()) -> Self:
        return cls(tuple(sorted(set(archs))), tuple(sorted(set(ptx))))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a list in the spelling of torch, nvcc or CMake.

        A bare number means machine code only.
        """
        archs, ptx = [], []
        for word in re.findall(r"[^;,\s]+", text.lower()):
            arch = Arch.parse(re.sub(r"(\+ptx|-real|-virtual)$", "", word))
            ptx_only = word.startswith("compute_") or word.endswith("-virtual")
            if not ptx_only:
                archs.append(arch)
            if ptx_only or word.endswith("+ptx"):
                if arch.gfx:
                    raise ValueError(f"{word!r} is not possible: AMD GPUs have no PTX")
                ptx.append(arch)
        return cls.of(archs, ptx)

    @cached_property
    def every(self) -> tuple[Arch, ...]:
        """All the architectures, whether they get machine code, PTX or both."""
        return tuple(sorted({*self.archs, *self.ptx}))

    def for_vendor(self, *, amd: bool) -> "Targets":
        """Return only AMD's targets, or only NVIDIA's."""
        archs = tuple(arch for arch in self.archs if bool(arch.gfx) == amd)
        if amd:
            return Targets(archs)
        return Targets(archs, self.ptx)

    def without_family_suffix(self) -> "Targets":
        """Return these targets with 100 in place of 100f, and so on."""

        def plain(arch: Arch) -> Arch:
            return Arch(number=arch.number) if arch.suffix == "f" else arch

        return Targets.of(map(plain, self.archs), map(plain, self.ptx))

    def __bool__(self) -> bool:
        return bool(self.archs or self.ptx)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        words = []
        for arch in self.every:
            if arch not in self.archs:
                words.append(f"compute_{arch}")
            elif arch in self.ptx:
                words.append(f"{arch.dotted}+PTX")
            else:
                words.append(arch.dotted)
        return ";".join(words)
