"""Finds the switches in a project's CMake files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwheel.build.cmake_script import CMakeScript
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.switch import (
    TRUE_WORDS,
    Kind,
    Role,
    Switch,
    has_another_purpose,
    meaning_of,
    role_by_description,
    selects_toolkit,
)

_COMPARISON = re.compile(r"(?<![\w{])(\$ENV\{|\$\{)?(\w+)\}? STREQUAL (\w+)")


@dataclass(frozen=True)
class Option:
    """An on-or-off option, as a CMake file declares it."""

    name: str
    description: str
    default: str
    depends_on: str = ""


def options_in(script: CMakeScript) -> Iterator[Option]:
    """Yield the options and the cache variables that the script declares."""
    for command in script.commands:
        if not command.words or not re.fullmatch(r"\w+", command.words[0]):
            continue
        name, *arguments = command.words
        # Projects wrap option() in macros of their own, such as tvm_option.
        if command.name.endswith("option"):
            description, default, depends_on, *_ = [*arguments, "", "", ""]
            yield Option(name, description, default or "OFF", depends_on)
        elif command.name == "set" and _declares_a_boolean(arguments):
            yield Option(name, " ".join(arguments[3:]), arguments[0])


def _declares_a_boolean(arguments: list[str]) -> bool:
    """Whether these arguments of set() make a cache variable that a user can turn on or off."""
    if arguments[1:2] != ["CACHE"] or "FORCE" in arguments:
        return False
    is_boolean_value = arguments[0].lower() in (*TRUE_WORDS, "0", "off", "false", "no", "auto")
    return "BOOL" in arguments or ("STRING" in arguments and is_boolean_value)


def cmake_switches(files: ProjectFiles, toolkit: str) -> list[Switch]:
    """Return the switches of the CMake files, and the variables that those read."""
    switches: list[Switch] = []
    for path, script in files.cmake.items():
        switches += _declared(path, script, toolkit)
        switches += _choices(files, path, script, toolkit)
        switches += _variables(path, script, toolkit)
    # A name that is only tested is often a former option, so any declared one is preferred.
    if all(switch.role > Role.BACKEND for switch in switches):
        declared = {switch.name for switch in switches}
        for path, script in files.cmake.items():
            tested = _only_tested(files, path, script, toolkit)
            switches += [switch for switch in tested if switch.name not in declared]
    return switches


def _declared(path: PurePosixPath, script: CMakeScript, toolkit: str) -> Iterator[Switch]:
    rivals = _rivals_of_an_experiment(script, toolkit)
    for option in options_in(script):
        meaning = meaning_of(option.name, toolkit)
        if not meaning or meaning.role is Role.EXTENSIONS:
            continue
        role = min(meaning.role, rivals.get(option.name, Role.DETAIL))
        role = role_by_description(role, option.description)
        if any(meaning_of(name, toolkit) for name in re.findall(r"\w+", option.depends_on)):
            role = Role.DETAIL
        is_true = option.default.lower() in TRUE_WORDS
        if not meaning.is_inverted:
            yield Switch("cmake", option.name, "ON", path, role, is_on=is_true)
        elif is_true:
            yield Switch("cmake", option.name, "OFF", path, role)


def _rivals_of_an_experiment(script: CMakeScript, toolkit: str) -> dict[str, Role]:
    """Return the role of an experimental option for each one that also enables the GPU language."""
    roles = []
    for option in options_in(script):
        meaning = meaning_of(option.name, toolkit)
        if meaning and "experimental" in option.description.lower():
            roles.append(meaning.role)
    if not roles:
        return {}
    language = "CUDA" if toolkit == "cuda" else "HIP"
    guard = rf"(?m)^(?:else)?if\((\w+)\)\n(?:(?!endif|else).*\n)*?enable_language\({language}\b"
    names = re.findall(guard, script.text)
    return {name: min(roles) for name in names if not has_another_purpose(name)}


def _choices(
    files: ProjectFiles, path: PurePosixPath, script: CMakeScript, toolkit: str
) -> Iterator[Switch]:
    """Yield the variables that are compared with the toolkit's name, as BACKEND is with "cuda"."""
    for opening, name, value in _COMPARISON.findall(script.text):
        if not selects_toolkit(name, value, toolkit):
            continue
        kind: Kind = "cmake"
        if opening == "$ENV{" or f"$ENV{{{name}}}" in script.text:
            kind = "variable"
        elif not _can_be_given(files, name):
            continue
        is_default = f"set({name} {value} CACHE".lower() in script.text.lower()
        yield Switch(kind, name, value, path, Role.BACKEND, is_on=is_default)


def _variables(path: PurePosixPath, script: CMakeScript, toolkit: str) -> Iterator[Switch]:
    for name in re.findall(r"ENV\{(\w+)\}", script.text):
        meaning = meaning_of(name, toolkit)
        if not meaning or meaning.is_inverted or not meaning.has_verb:
            continue
        compared = re.search(rf"ENV\{{{name}\}} (?:STR)?EQUAL (\w+)", script.text)
        value = "1"
        if compared and compared[1].lower() in TRUE_WORDS:
            value = compared[1]
        yield Switch("variable", name, value, path, meaning.role)


def _only_tested(
    files: ProjectFiles, path: PurePosixPath, script: CMakeScript, toolkit: str
) -> Iterator[Switch]:
    """Yield the variables that an if() tests, and that only the command line can set."""
    for condition in script.arguments_of("if", "elseif"):
        for name in re.findall(r"(?<!ENV\{)\b\w+", " ".join(condition)):
            meaning = meaning_of(name, toolkit)
            if not meaning or meaning.is_inverted or meaning.role > Role.ANY_GPU:
                continue
            if meaning.has_verb and _can_be_given(files, name):
                yield Switch("cmake", name, "ON", path, meaning.role)


def _can_be_given(files: ProjectFiles, name: str) -> bool:
    """Whether a value from the command line would stand, and is not the project's own result."""
    assignments = []
    for script in files.cmake.values():
        if name not in script.text:
            continue
        if re.search(rf"NOT DEFINED {name}\b", script.text):
            return True
        assignments += [words for words in script.arguments_of("set") if name in words[:1]]
    return not assignments or any("CACHE" in words for words in assignments)
