"""Reads which version of torch's stable ABI a compiler call targets."""

import re
from collections.abc import Sequence

from gpuwheel.compiler.drivers.gcc import INCLUDE_FOLDERS
from gpuwheel.compiler.server.call import Argument
from gpuwheel.core.versions import Release

_MACRO = "TORCH_TARGET_VERSION"
# The first two of its eight bytes are the major and the minor version.
_DEFINITION = re.compile(rf"{_MACRO}=0x0?([1-9])([0-9a-f]{{2}})0{{12}}[ul]*", re.IGNORECASE)


def torch_targets(arguments: Sequence[Argument]) -> set[Release | None]:
    """Return the version of torch that the call targets, as a set of at most one member.

    The member is None if the call targets the very torch whose headers it uses. The set is empty if
    the call does not use torch's headers.
    """
    for argument in reversed(arguments):
        if argument.flag in ("-D", "-U") and _MACRO in argument.value:
            match = _DEFINITION.fullmatch(argument.value)
            if match is None:
                return {None}
            major, minor = int(match[1]), int(match[2], 16)
            return {Release((major, minor))}
    for argument in arguments:
        if argument.flag in INCLUDE_FOLDERS and "torch/include" in argument.value:
            return {None}
    return set()
