"""What the label in a wheel's version claims, in the spelling of gpuwheel, flash-attention, PyG or PyTorch."""

import re
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.core.versions import Release

_PART = re.compile(
    r"cu(?:da)?(?P<cuda>1\d)(?:\.?(?P<minor>\d))?(?!\d)|rocm(?P<rocm>\d\d?(?:\.\d\d?)?)|(?P<cpu>cpu)"
    r"|(?:torch|pt)(?P<torch>[12])\.?(?P<series>\d\d?)(?:\.(?P<patch>\d)(?!\d))?|cxx11\.?abi(?P<abi>true|false)?"
)


@dataclass(frozen=True)
class Label:
    accelerator: Accelerator | None = None  # its version may be a major alone, as in cu12
    torch: Release | None = None
    cxx11_abi: bool | None = None

    @classmethod
    def of(cls, version: Version) -> Self:
        accelerator = torch = abi = None
        for part in _PART.finditer(version.local or ""):
            if part["cuda"]:
                accelerator = Accelerator("cuda", _release(part["cuda"], part["minor"]))
            elif part["rocm"]:
                accelerator = Accelerator("rocm", Release.parse(part["rocm"]))
            elif part["cpu"]:
                accelerator = CPU
            elif part["torch"]:
                torch = _release(part["torch"], part["series"], part["patch"])
            else:
                abi = part["abi"] != "false"
        return cls(accelerator, torch, abi)


def _release(*parts: str | None) -> Release:
    return Release(tuple(int(part) for part in parts if part))
