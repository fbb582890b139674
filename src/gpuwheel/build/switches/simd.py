"""Gives a project back the CPU instructions that it drops when SOURCE_DATE_EPOCH is set.

ggml takes that variable for a sign of a distribution's build, and then targets the oldest x86-64.
Without the variable it targets the build machine, which is no better for a wheel. So the options
are set that ggml itself turns on for a portable build.
"""

import re
from collections.abc import Collection

from gpuwheel.build.switches.cmake import options_in
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.switch import TRUE_WORDS

# These belong to x86-64-v3, which Intel's CPUs have had since 2013 and AMD's since 2015.
_COMMON_INSTRUCTIONS = re.compile(r"\w+_(SSE4_?2|AVX|AVX2|BMI2|FMA|F16C)")


def dropped_instructions(files: ProjectFiles, given: Collection[str]) -> list[str]:
    """Return the CMake options to turn on. `given` are the texts that may set some already."""
    names = []
    native = []
    for text in files.cmake.values():
        if "ENV{SOURCE_DATE_EPOCH}" not in text:
            continue
        for option in options_in(text):
            if option.name.endswith("_NATIVE"):
                native.append(option.name)
            elif _COMMON_INSTRUCTIONS.fullmatch(option.name) and option.default.startswith("${"):
                names.append(option.name)
    # Whoever turns one off, or asks for the build machine's instructions, has made the choice.
    if any(_given_value(name, given) is False for name in names):
        return []
    if any(_given_value(name, given) for name in native):
        return []
    return list(dict.fromkeys(names))


def _given_value(name: str, given: Collection[str]) -> bool | None:
    for text in given:
        match = re.search(rf"{name}(?::BOOL)?[=:'\" \[(]+(\w+)", text)
        if match:
            return match[1].lower() in TRUE_WORDS
    return None
