"""A cell: one build of the matrix."""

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
        """This machine's platform, or None if no wheel can be built on it."""
        machine = _MACHINES.get(platform.machine().lower())
        name = (
            "win_amd64"
            if (sys.platform, machine) == ("win32", "x86_64")
            else f"{sys.platform}_{machine}"
        )
        return next((member for member in cls if member == name), None)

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
        if text.startswith("rocm"):
            return cls("rocm", parse_rocm(text))
        return cls("cpu") if text == "cpu" else cls("cuda", parse_cuda(text))

    @property
    def title(self) -> str:
        return {"cuda": f"CUDA {self.version}", "rocm": f"ROCm {self.version}", "cpu": "the CPU"}[
            self.kind
        ]

    def __str__(self) -> str:
        if self.kind == "cuda":
            return "cu" + str(self.version).replace(".", "")
        return f"{self.kind}{self.version or ''}"


CPU = Accelerator("cpu")


@dataclass(frozen=True)
class Cell:
    python: Python
    torch: Torch | None
    accelerator: Accelerator
    cxx11_abi: bool | None  # None follows torch
    platform: Platform
    toolkit: Release | None = None
    torch_build: Accelerator | None = None
    targets: Targets = Targets()
    # What else the wheel stands for, where an abi3 or stable-ABI project has collapsed an axis.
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
        torch = f"-torch{self.torch}{'.vendor' * self.vendor_torch}" if self.torch else ""
        abi = "" if self.cxx11_abi is None else f"-cxx11abi{self.cxx11_abi}".lower()
        return f"{self.python.tag}{torch}-{self.accelerator}{abi}-{self.platform}"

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
        accelerator = f"rocm{data['rocm']}" if data["rocm"] else data["cuda"] or "cpu"
        return cls(
            python=Python.parse(data["python"]),
            torch=data["torch"] and Torch.parse(data["torch"]),
            accelerator=Accelerator.parse(accelerator),
            cxx11_abi=data["cxx11_abi"],
            platform=Platform(data["platform"]),
            toolkit=data["toolkit"] and Release.parse(data["toolkit"]),
            torch_build=data["torch_build"] and Accelerator.parse(data["torch_build"]),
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
