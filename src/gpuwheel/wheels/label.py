"""Parses the label of a wheel: the local part of its version, such as cu128.torch2.8.

It knows the spellings of gpuwheel, flash-attention, PyG and PyTorch.
"""

import re
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.core.versions import Release

_PART = re.compile(
    r"cu(?:da)?(?P<cuda>1\d)(?:\.?(?P<minor>\d))?(?!\d)"
    r"|rocm(?P<rocm>\d\d?(?:\.\d\d?)?)"
    r"|(?P<cpu>cpu)"
    r"|(?:torch|pt)(?P<torch>[12]\.\d\d?(?:\.\d(?!\d))?|[12]\d{1,3})"
    r"|cxx11\.?abi(?P<abi>true|false)?"
)


@dataclass(frozen=True)
class Label:
    """What a label says that a wheel was built for. A field is None if the label does not say."""

    accelerator: Accelerator | None = None  # Its version may be a major alone, as in cu12.
    torch: Release | None = None
    cxx11_abi: bool | None = None
    is_for_vendor: bool = False

    @classmethod
    def of(cls, version: Version) -> Self:
        accelerator = torch = abi = None
        local = version.local or ""
        for part in _PART.finditer(local):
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
        return cls(accelerator, torch, abi, is_for_vendor="vendor" in local.split("."))


def _torch(text: str) -> Release:
    """Parse a torch version that may lack its dots.

    28 and 210 mean 2.8 and 2.10, but 270, 201 and 2100 mean 2.7.0, 2.0.1 and 2.10.0.
    """
    if "." in text:
        return Release.parse(text)
    major = text[0]
    rest = text[1:]
    if len(rest) == 1 or (len(rest) == 2 and _is_two_digit_minor(int(rest))):
        return _release(major, rest)
    return _release(major, rest[:-1], rest[-1])


def _is_two_digit_minor(number: int) -> bool:
    """Whether torch has reached this minor version, or soon will."""
    newest = compat.torch_releases()[-1].parts[1]
    return 10 <= number <= newest + 3


def _release(*parts: str | None) -> Release:
    return Release(tuple(int(part) for part in parts if part))
