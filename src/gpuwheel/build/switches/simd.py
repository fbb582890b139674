"""Gives a project back the CPU instructions that it drops when SOURCE_DATE_EPOCH is set.

ggml takes that variable for a sign of a distribution's build, and then targets the oldest x86-64.
Without the variable it targets the build machine, which is no better for a wheel. So the options
are set that ggml itself turns on for a portable build.
"""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from gpuwheel.build.switches.cmake import options_in
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.switch import TRUE_WORDS

# These belong to x86-64-v3, which Intel's CPUs have had since 2013 and AMD's since 2015.
_COMMON_INSTRUCTIONS = re.compile(r"\w+_(SSE4_?2|AVX|AVX2|BMI2|FMA|F16C)")
_FOR_ANOTHER_SYSTEM = re.compile(r"(APPLE|ANDROID|IOS|EMSCRIPTEN)( AND\b.*)?", re.DOTALL)


def dropped_instructions(files: ProjectFiles, given: Collection[str]) -> list[str]:
    """Return the CMake options to turn on. `given` are the texts that may set some already."""
    names = []
    native = []
    declaring = []
    for path, script in files.cmake.items():
        if "ENV{SOURCE_DATE_EPOCH}" not in script.text:
            continue
        declaring.append(path)
        for option in options_in(script):
            if option.name.endswith("_NATIVE"):
                native.append(option.name)
            elif _COMMON_INSTRUCTIONS.fullmatch(option.name) and option.default.startswith("${"):
                names.append(option.name)
    if not names or any(files.scripts_mention(rf"{name}\b") for name in names):
        return []
    given = [*given, *(script.text for script in files.scripts), *_assignments(files, declaring)]
    # Whoever turns one off, or asks for the build machine's instructions, has made the choice.
    if any(False in _given_values(name, given) for name in names):
        return []
    if any(True in _given_values(name, given) for name in native):
        return []
    return list(dict.fromkeys(names))


def _assignments(files: ProjectFiles, declaring: Collection[PurePosixPath]) -> Iterator[str]:
    """Yield the arguments of each set() with which the project may configure the library."""
    libraries = [path.parent for path in declaring if path.parent.parts]
    for path, script in files.cmake.items():
        if any(map(path.is_relative_to, libraries)):
            continue
        conditions: list[str] = []
        for command in script.commands:
            arguments = " ".join(command.words)
            if command.name in ("elseif", "else", "endif"):
                del conditions[-1:]
            if command.name in ("if", "elseif", "else"):
                conditions.append(arguments)
            if command.name == "set" and not any(map(_FOR_ANOTHER_SYSTEM.fullmatch, conditions)):
                yield arguments


def _given_values(name: str, given: Collection[str]) -> set[bool]:
    pattern = re.compile(rf"{name}(?::BOOL)?[=:'\" \[(]+(\w+)")
    return {word.lower() in TRUE_WORDS for text in given for word in pattern.findall(text)}
