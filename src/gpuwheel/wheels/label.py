"""What the label in a wheel's version claims, in the spelling of gpuwheel, flash-attention, PyG or PyTorch."""

import re
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.core.versions import Release

_PART = re.compile(
    r"cu(?:da)?(?P<cuda>1\d)(?:\.?(?P<minor>\d))?(?!\d)|rocm(?P<rocm>\d\d?(?:\.\d\d?)?)|(?P<cpu>cpu)"
    r"|(?:torch|pt)(?P<torch>[12]\.\d\d?(?:\.\d(?!\d))?|[12]\d{1,3})|cxx11\.?abi(?P<abi>true|false)?"
)


@dataclass(frozen=True)
class Label:
    accelerator: Accelerator | None = None  # its version may be a major alone, as in cu12
    torch: Release | None = None
    cxx11_abi: bool | None = None
    is_for_vendor: bool = False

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
                torch = _torch(part["torch"])
            else:
                abi = part["abi"] != "false"
        return cls(accelerator, torch, abi, "vendor" in (version.local or "").split("."))


def _torch(text: str) -> Release:
    """Without dots, 28 and 210 are minor versions, but 270, 201 and 2100 end with a patch."""
    if "." in text:
        return Release.parse(text)
    is_minor = len(text) == 2 or (
        len(text) == 3 and 10 <= int(text[1:]) <= compat.torch_releases()[-1].parts[1] + 3
    )
    return _release(text[0], text[1:]) if is_minor else _release(text[0], text[1:-1], text[-1])


def _release(*parts: str | None) -> Release:
    return Release(tuple(int(part) for part in parts if part))
