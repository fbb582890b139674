"""Reads a command line of hipcc or AMD's clang, and fits its GPU targets to the cell."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.drivers.safe_flags import is_safe_for_clang
from gpuwheel.compiler.graph.recipe import OBJECT
from gpuwheel.compiler.server.call import Argument, NotUnderstood
from gpuwheel.core.arch import Arch

_TARGET_FLAGS = ("--offload-arch", "--amdgpu-target", "--cuda-gpu-arch")
_WITH_VALUE = (
    *_TARGET_FLAGS,
    "-mllvm",
    "-Xclang",
    "-Xarch_device",
    "-Xarch_host",
    "-Xoffload-linker",
    "-target",
    "-include-pch",  # This would otherwise be read as -include with a value.
)
_ALWAYS_SAFE = ("-c", "-o", "-x", *gcc.DEPFILE, *gcc.LINKER)


def parse(words: Sequence[str], cwd: Path) -> list[Argument]:
    return gcc.parse(words, cwd, _WITH_VALUE)


def is_for_a_gpu(arguments: Sequence[Argument]) -> bool:
    """Whether a call of clang compiles or links HIP code."""
    for argument in arguments:
        if argument.flag in ("--offload-arch", "--hip-link") or argument.value.endswith(".hip"):
            return True
        if argument.flag == "-x" and argument.value == "hip":
            return True
    return False


def fit_targets(arguments: Sequence[Argument], policy: ArchPolicy) -> tuple[list[Argument], str]:
    """Fit the call's targets to the cell, as `ArchPolicy.apply` does for nvcc.

    Return the new arguments, and a sentence about the change if the user should hear of it.
    """
    given = []
    result = []
    for argument in arguments:
        if argument.flag in _TARGET_FLAGS:
            given += re.findall(r"[^,;]+", argument.value)
        else:
            result.append(argument)
    chosen, change = _choose_targets(given, policy)
    for name in dict.fromkeys(chosen):
        result.append(Argument("--offload-arch", name, (f"--offload-arch={name}",)))
    return result, change


def _choose_targets(given: list[str], policy: ArchPolicy) -> tuple[list[str], str]:
    wanted = [str(arch) for arch in policy.wanted.archs]
    if not given:
        return wanted, ""
    if "native" in given:
        return wanted, f"replaced the target `native` with {', '.join(wanted)}"
    if policy.force and set(given) != set(wanted):
        return wanted, f"replaced the project's targets {', '.join(given)} with {', '.join(wanted)}"
    kept, dropped = [], []
    for name in given:
        if any(Arch(name).runs_on(gpu) for gpu in policy.wanted.archs):
            kept.append(name)
        else:
            dropped.append(name)
    if not kept or not dropped:
        return given, ""
    return kept, f"dropped targets that were not asked for: {', '.join(dropped)}"


def for_listing(arguments: Sequence[Argument], keep: Path) -> list[str]:
    """Return the words that make clang list its steps. Raise NotUnderstood for an unsafe flag."""
    words = ["-###", "-no-integrated-cpp"]
    for argument in arguments:
        if not _is_safe(argument):
            raise NotUnderstood(" ".join(argument.words))
        # gpuwheel itself writes the output and the dependency file, and runs steps in parallel.
        if argument.flag in (*gcc.DEPFILE, "-o") or argument.flag.startswith("-parallel-jobs"):
            continue
        words += argument.words
    return [*words, "-o", str(keep / OBJECT)]


def _is_safe(argument: Argument) -> bool:
    if argument.is_input or argument.flag in _ALWAYS_SAFE:
        return True
    return gcc.is_for_the_preprocessor(argument) or is_safe_for_clang(argument)
