"""Finds the switches in a project's CMake files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.switch import (
    TRUE_WORDS,
    Kind,
    Role,
    Switch,
    meaning_of,
    role_by_description,
    selects_toolkit,
)

_QUOTED = r'"(?:\\.|[^"\\])*"'
# Projects wrap option() in macros of their own, such as tvm_option.
_DECLARATION = re.compile(rf'(?ims)^[ \t]*(\w*option|set)\s*\(\s*(\w+)((?:{_QUOTED}|[^")])*)\)')
_ARGUMENT = re.compile(rf"(?s){_QUOTED}|\S+")
_CONDITION = re.compile(r"(?im)^[ \t]*(?:else)?if\s*\(([^)]*)")
_COMPARISON = re.compile(r'(?<![\w{])(\$ENV\{|\$\{)?(\w+)\}?"?\s+STREQUAL\s+"?(\w+)')


@dataclass(frozen=True)
class Option:
    """An on-or-off option, as a CMake file declares it."""

    name: str
    description: str
    default: str
    depends_on: str = ""


def options_in(text: str) -> Iterator[Option]:
    """Yield the options and the cache variables that the text declares."""
    for command, name, rest in _DECLARATION.findall(text):
        arguments = [argument.strip('"') for argument in _ARGUMENT.findall(rest)]
        if command.lower() != "set":
            description, default, depends_on, *_ = [*arguments, "", "", ""]
            yield Option(name, description, default or "OFF", depends_on)
        elif _declares_a_boolean(arguments):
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
    for path, text in files.cmake.items():
        switches += _declared(path, text, toolkit)
        switches += _choices(files, path, text, toolkit)
        switches += _variables(path, text, toolkit)
    # A name that is only tested is often a former option, so any declared one is preferred.
    if all(switch.role > Role.BACKEND for switch in switches):
        declared = {switch.name for switch in switches}
        for path, text in files.cmake.items():
            tested = _only_tested(files, path, text, toolkit)
            switches += [switch for switch in tested if switch.name not in declared]
    return switches


def _declared(path: PurePosixPath, text: str, toolkit: str) -> Iterator[Switch]:
    for option in options_in(text):
        meaning = meaning_of(option.name, toolkit)
        if not meaning or meaning.role is Role.EXTENSIONS:
            continue
        role = role_by_description(meaning.role, option.description)
        if any(meaning_of(name, toolkit) for name in re.findall(r"\w+", option.depends_on)):
            role = Role.DETAIL
        is_true = option.default.lower() in TRUE_WORDS
        if not meaning.is_inverted:
            yield Switch("cmake", option.name, "ON", path, role, is_on=is_true)
        elif is_true:
            yield Switch("cmake", option.name, "OFF", path, role)


def _choices(files: ProjectFiles, path: PurePosixPath, text: str, toolkit: str) -> Iterator[Switch]:
    """Yield the variables that are compared with the toolkit's name, as BACKEND is with "cuda"."""
    for opening, name, value in _COMPARISON.findall(text):
        if not selects_toolkit(name, value, toolkit):
            continue
        kind: Kind = "cmake"
        if opening == "$ENV{" or f"$ENV{{{name}}}" in text:
            kind = "variable"
        elif not _can_be_given(files, name):
            continue
        switch = Switch(kind, name, value, path, Role.BACKEND)
        is_default = re.search(rf'(?i)set\s*\(\s*{name}\s+"?{value}"?\s+CACHE', text)
        yield replace(switch, is_on=bool(is_default))


def _variables(path: PurePosixPath, text: str, toolkit: str) -> Iterator[Switch]:
    for name in re.findall(r"ENV\{(\w+)\}", text):
        meaning = meaning_of(name, toolkit)
        if not meaning or meaning.is_inverted or not meaning.has_verb:
            continue
        compared = re.search(rf'ENV\{{{name}\}}"?\s+(?:STR)?EQUAL\s+"?(\w+)', text)
        value = "1"
        if compared and compared[1].lower() in TRUE_WORDS:
            value = compared[1]
        yield Switch("variable", name, value, path, meaning.role)


def _only_tested(
    files: ProjectFiles, path: PurePosixPath, text: str, toolkit: str
) -> Iterator[Switch]:
    """Yield the variables that an if() tests, and that only the command line can set."""
    for condition in _CONDITION.findall(text):
        for name in re.findall(r"(?<!ENV\{)\b\w+", condition):
            meaning = meaning_of(name, toolkit)
            if not meaning or meaning.is_inverted or meaning.role > Role.ANY_GPU:
                continue
            if meaning.has_verb and _can_be_given(files, name):
                yield Switch("cmake", name, "ON", path, meaning.role)


def _can_be_given(files: ProjectFiles, name: str) -> bool:
    """Whether a value from the command line would stand, and is not the project's own result."""
    text = "\n".join(text for text in files.cmake.values() if name in text)
    if re.search(rf"NOT\s+DEFINED\s+{name}\b", text):
        return True
    assignments = re.findall(rf"(?i:\bset)\s*\(\s*{name}\s([^)]*)", text)
    return not assignments or any("CACHE" in assignment for assignment in assignments)
