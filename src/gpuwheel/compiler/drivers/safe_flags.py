"""Decides whether a flag is known to be safe in a call that is split into steps.

The lists of safe flags are in `core/data/flags.toml`.
"""

import fnmatch
import re
from functools import cache

from gpuwheel.compiler.server.call import Argument
from gpuwheel.core.compat import read_data

# Warnings and machine options are too many to list, and none of them touches a file.
_WARNING = re.compile(r"-W(?![alp],).*")
_MACHINE_OPTION = re.compile(r"(-Wa,)?-m(?!llvm)(?!.*native)[\w.=+-]+")


def is_safe_for_gcc(flag: str) -> bool:
    if _WARNING.fullmatch(flag) or _MACHINE_OPTION.fullmatch(flag):
        return True
    return _is_listed(flag, "gcc")


def is_safe_for_clang(argument: Argument) -> bool:
    if argument.flag == "-mllvm":
        return _matches(argument.value.lstrip("-"), read_data("flags")["clang"]["llvm"])
    flag = argument.flag
    if flag in ("-Xarch_device", "-Xarch_host"):
        flag = argument.value
    return is_safe_for_gcc(flag) or _is_listed(flag, "clang")


def is_safe_for_nvcc(argument: Argument) -> bool:
    """Whether nvcc's flag is safe. gcc's flags count too, since nvcc can forward unknown ones."""
    table = read_data("flags")["nvcc"]
    if argument.flag in table["tools"]:  # A flag such as -Xptxas passes options on to a tool.
        options = re.findall(r"(?:^|[\s,\"'])-+([^\s,=\"']+)", argument.value)
        return all(_matches(name, table["tools"][argument.flag]) for name in options)
    if _matches(argument.flag, table["flags"]) or argument.flag.startswith(("-Wl,", "-Wp,")):
        return True
    return is_safe_for_gcc(argument.flag)


def _is_listed(flag: str, compiler: str) -> bool:
    table = read_data("flags")[compiler]
    if flag.startswith("-f") and _matches(flag[2:].removeprefix("no-"), table["features"]):
        return True
    return _matches(flag, table["flags"])


def _matches(word: str, globs: str) -> bool:
    """Whether `word` matches any of `globs`, which are separated by white space."""
    return _pattern(globs).match(word) is not None


@cache
def _pattern(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(glob) for glob in globs.split()))
