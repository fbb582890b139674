"""Defines a cell, which is one build of the matrix and gives one wheel."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.versions import Python, Release, Torch, parse_cuda, parse_rocm

_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


class Platform(StrEnum):
    LINUX_X86_64 = "linux_x86_64"
    LINUX_AARCH64 = "linux_aarch64"
    WIN_AMD64 = "win_amd64"

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(text.strip().lower().replace("-", "_"))
        except ValueError:
            raise ValueError(f"{text!r} is not one of {', '.join(cls)}") from None

    @classmethod
    def current(cls) -> Self | None:
        """Return this machine's platform, or None if no wheel can be built on it."""
        machine = _MACHINES.get(platform.machine().lower())
        name = f"{sys.platform}_{machine}"
        if name == "win32_x86_64":
            name = "win_amd64"
        try:
            return cls(name)
        except ValueError:
            return None

    @property
    def machine(self) -> str:
        return self.partition("_")[2]


@dataclass(frozen=True)
class Accelerator:
    """What a wheel or a torch was built for: cu128, rocm7.1 or cpu."""

    kind: Literal["cuda", "rocm", "cpu"]
    version: Release | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == "cpu":
            return cls("cpu")
        if text.startswith("rocm"):
            return cls("rocm", parse_rocm(text))
        return cls("cuda", parse_cuda(text))

    @property
    def title(self) -> str:
        if self.kind == "cuda":
            return f"CUDA {self.version}"
        if self.kind == "rocm":
            return f"ROCm {self.version}"
        return "the CPU"

    def __str__(self) -> str:
        if self.kind == "cuda":
            return "cu" + str(self.version).replace(".", "")
        return f"{self.kind}{self.version or ''}"


CPU = Accelerator("cpu")


@dataclass(frozen=True)
class Cell:
    """One combination of Python, torch, accelerator, C++ ABI and platform.

    Those five are the axes of the matrix. The plan fills in the other fields: the toolkit that
    compiles, the build of torch to compile against, and the GPU architectures.
    """

    python: Python
    torch: Torch | None
    accelerator: Accelerator
    cxx11_abi: bool | None  # None means the ABI that its torch has
    platform: Platform
    toolkit: Release | None = None
    torch_build: Accelerator | None = None
    targets: Targets = Targets()
    # The wheel of an abi3 or stable-ABI project also serves these, which need no cell of their own.
    also_pythons: tuple[Python, ...] = ()
    also_torches: tuple[Torch, ...] = ()
    vendor_torch: bool = False  # it is built against a torch that PyTorch did not build

    @property
    def cuda(self) -> Release | None:
        return self.accelerator.version if self.accelerator.kind == "cuda" else None

    @property
    def rocm(self) -> Release | None:
        return self.accelerator.version if self.accelerator.kind == "rocm" else None

    @property
    def axis_values(self) -> tuple[tuple[str, object], ...]:
        return (
            ("Python", self.python),
            ("torch", self.torch),
            ("accelerator", self.accelerator),
            ("cxx11-abi", self.cxx11_abi),
            ("platform", self.platform),
        )

    @property
    def id(self) -> str:
        """A name such as cp312-torch2.11-cu130-linux_x86_64."""
        parts = [self.python.tag]
        if self.torch and self.vendor_torch:
            parts.append(f"torch{self.torch}.vendor")
        elif self.torch:
            parts.append(f"torch{self.torch}")
        parts.append(str(self.accelerator))
        if self.cxx11_abi is not None:
            parts.append(f"cxx11abi{self.cxx11_abi}".lower())
        parts.append(self.platform)
        return "-".join(parts)

    def axes_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "python": str(self.python),
            "torch": _text(self.torch),
            "cuda": _text(self.cuda),
            "rocm": _text(self.rocm),
            "cxx11_abi": self.cxx11_abi,
            "platform": str(self.platform),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        accelerator = data["cuda"] or "cpu"
        if data["rocm"]:
            accelerator = f"rocm{data['rocm']}"
        return cls(
            python=Python.parse(data["python"]),
            torch=Torch.parse(data["torch"]) if data["torch"] else None,
            accelerator=Accelerator.parse(accelerator),
            cxx11_abi=data["cxx11_abi"],
            platform=Platform(data["platform"]),
            toolkit=Release.parse(data["toolkit"]) if data["toolkit"] else None,
            torch_build=Accelerator.parse(data["torch_build"]) if data["torch_build"] else None,
            targets=Targets.of(map(Arch.parse, data["archs"]), map(Arch.parse, data["ptx"])),
            also_pythons=tuple(map(Python.parse, data["also_pythons"])),
            also_torches=tuple(map(Torch.parse, data["also_torches"])),
            vendor_torch=bool(data.get("vendor_torch")),
        )

    def to_json(self) -> dict[str, object]:
        return self.axes_json() | {
            "toolkit": _text(self.toolkit),
            "torch_build": _text(self.torch_build),
            "archs": list(map(str, self.targets.archs)),
            "ptx": list(map(str, self.targets.ptx)),
            "also_pythons": list(map(str, self.also_pythons)),
            "also_torches": list(map(str, self.also_torches)),
            "vendor_torch": self.vendor_torch,
        }


def _text(value: object) -> str | None:
    return None if value is None else str(value)
