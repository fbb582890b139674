"""Reads from a compiler call which torch's stable ABI it targets."""

import re
from collections.abc import Sequence

from gpuwheel.compiler.drivers.gcc import INCLUDE_FOLDERS
from gpuwheel.compiler.server.call import Argument
from gpuwheel.core.versions import Release

_MACRO = "TORCH_TARGET_VERSION"
# The first two of its eight bytes are the major and the minor version.
_DEFINITION = re.compile(rf"{_MACRO}=0x0?([1-9])([0-9a-f]{{2}})0{{12}}[ul]*", re.IGNORECASE)


def torch_targets(arguments: Sequence[Argument]) -> set[Release | None]:
    """Return nothing for a call without torch's headers, and None for the torch that it uses."""
    given = [each for each in arguments if each.flag in ("-D", "-U") and _MACRO in each.value]
    if given:
        match = _DEFINITION.fullmatch(given[-1].value)
        return {Release((int(match[1]), int(match[2], 16))) if match else None}
    folders = (each.value for each in arguments if each.flag in INCLUDE_FOLDERS)
    return {None} if any("torch/include" in folder for folder in folders) else set()
