"""Follows a CMake project through the branches that a CUDA build is sure to take."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuwheel.build.cmake_script import CMakeCommand, commands_in
from gpuwheel.build.needs.branches import Branches, Truth, in_a_cuda_build
from gpuwheel.build.needs.cmake_conditions import constant, evaluate
from gpuwheel.build.needs.uses import SOURCE_SUFFIXES, Uses
from gpuwheel.core.versions import Release
from gpuwheel.sources.files import SourceFiles
from gpuwheel.sources.project import text_of

_UNKNOWN = "\0"  # This stands for the value of a variable that only CMake can know.
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_FINDCUDA_VARIABLE = re.compile(r"CUDA_(\w+)_LIBRAR(?:Y|IES)")
_LINKED = re.compile(r"(?:\$<BUILD_INTERFACE:)?(?:CUDA::|-l)?([\w-]+)>?")
_SWITCH = re.compile(r"(BUILD|USE|WITH|ENABLE)_")
_MAKES_A_TARGET = re.compile(r"(?:\w+_)?add_(?:library|executable|module)|target_sources")
_DEEPEST = 30  # Scripts may include or call each other for ever, if a guard is not understood.
_MOST_WORDS = 10_000  # A list that is appended to itself doubles each time.


class CMakeReader:
    """Reads one project. All variables are global, which is close enough for switches and lists."""

    def __init__(self, files: SourceFiles, defines: Mapping[str, str], uses: Uses) -> None:
        """`defines` are those of CMake's command line, and `uses` receives what is found."""
        self._files = files
        self._uses = uses
        self._defines = defines
        self._variables = dict(defines)
        self._functions: dict[str, tuple[Sequence[str], list[CMakeCommand]]] = {}
        self._targets: set[str] = set()
        self._read: set[Path] = set()
        self._folder = files.root
        self._depth = 0
        self._required_package = ""  # Its Find module is being read.

    def read_project(self, folder: Path, toolkit: Release) -> None:
        for name in ("CUDAToolkit_VERSION", "CUDA_VERSION", "CMAKE_CUDA_COMPILER_VERSION"):
            self._variables[name] = str(toolkit)
        self._variables["CMAKE_SOURCE_DIR"] = str(folder)
        self._read_folder(folder)

    def _read_folder(self, folder: Path) -> None:
        outer, self._folder = self._folder, folder
        self._read_file(folder / "CMakeLists.txt")
        self._folder = outer

    def _read_file(self, file: Path) -> None:
        file = Path(os.path.normpath(file))
        if file in self._read or not self._files.holds(file):
            return
        self._read.add(file)
        outer = self._variables.get("CMAKE_CURRENT_LIST_DIR", _UNKNOWN)
        self._variables["CMAKE_CURRENT_LIST_DIR"] = str(file.parent)
        self._run(commands_in(text_of(file)))
        self._variables["CMAKE_CURRENT_LIST_DIR"] = outer

    def _run(self, commands: Iterator[CMakeCommand]) -> None:
        branches = Branches()
        for command in commands:
            name = command.name
            if name == "if":
                branches.open(self._condition(command))
            elif name == "elseif":
                branches.otherwise(self._condition(command))
            elif name == "else":
                branches.otherwise()
            elif name in ("foreach", "while"):
                branches.open(None)
            elif name in ("endif", "endforeach", "endwhile"):
                branches.close()
            elif name in ("function", "macro") and command.words:
                body = list(_until(f"end{name}", commands))
                self._functions[command.words[0].lower()] = (command.words[1:], body)
            elif name == "return" and branches.is_reached is not False:
                return
            elif branches.is_reached:
                self._execute(name, self._expand(command.words))
            elif branches.is_reached is None:
                self._forget(name, self._expand(command.words))

    def _condition(self, command: CMakeCommand) -> Truth:
        words = self._expand(command.words)
        for number, word in enumerate(words[1:]):
            if word.startswith("VERSION_"):  # What it compares may be the name of a variable.
                words[number] = self._variables.get(words[number], words[number])
        return evaluate(words, self._truth_of, self._targets)

    def _truth_of(self, name: str) -> Truth:
        if name in self._defines:
            return constant(self._defines[name])
        needed = in_a_cuda_build(name)
        if needed is not None:
            return needed
        if name not in self._variables and _SWITCH.match(name):
            return False  # Only the user could have turned it on.
        return constant(self._variables.get(name, _UNKNOWN))

    def _expand(self, words: Sequence[str]) -> list[str]:
        """Replace the variables in `words`, and split the lists that this gives."""
        expanded = []
        for word in words:
            text, count = word, 1
            while count:  # A variable's name may be made of others.
                text, count = _VARIABLE.subn(lambda match: self._value_of(match[1]), text)
            expanded += text.split(";")
        return expanded[:_MOST_WORDS]

    def _value_of(self, name: str) -> str:
        if name == "CMAKE_CURRENT_SOURCE_DIR":
            return str(self._folder)
        if name in self._variables:
            return self._variables[name].replace("${", _UNKNOWN)
        found = _FINDCUDA_VARIABLE.fullmatch(name)
        if found:
            return f"-l{found[1]}"
        return _UNKNOWN

    def _forget(self, name: str, words: Sequence[str]) -> None:
        """Forget the value of a variable that a command may or may not have changed."""
        match [name, *words]:
            case ["list", "APPEND", *_]:
                pass  # What the list already had is still certain.
            case ["set" | "unset", variable, *_] | ["list", _, variable, *_]:
                self._variables[variable] = _UNKNOWN
            case [_, variable, *_] if "option" in name:
                self._variables.setdefault(variable, _UNKNOWN)

    def _execute(self, name: str, words: Sequence[str]) -> None:
        self._assign(name, words)
        self._follow(name, words)
        if name in ("target_link_libraries", "link_libraries"):
            for word in words:
                linked = _LINKED.fullmatch(word)
                if linked and word not in self._targets:
                    self._uses.links.add(linked[1])
        elif name in ("cuda_add_cublas_to_target", "cuda_add_cufft_to_target"):
            self._uses.links.add(name.split("_")[2])
        elif name == "find_library":
            for library in _first_name(words[1:]):
                if "REQUIRED" in words or library.removesuffix("_static") == self._required_package:
                    self._uses.links.add(library)
        elif _MAKES_A_TARGET.fullmatch(name) and words and "EXCLUDE_FROM_ALL" not in words:
            self._targets.add(words[0])
            for word in words[1:]:
                if word.endswith(SOURCE_SUFFIXES):
                    self._uses.sources.add(Path(os.path.normpath(self._folder / word)))

    def _assign(self, name: str, words: Sequence[str]) -> None:
        """Carry out a command that changes a variable."""
        variables = self._variables
        match [name, *words]:
            case ["project", *_]:
                variables["PROJECT_SOURCE_DIR"] = str(self._folder)
            case ["option", variable, _, value]:
                variables.setdefault(variable, value)
            case ["option", variable, _]:
                variables.setdefault(variable, "OFF")
            case ["set", variable, value, "CACHE", *rest] if "FORCE" not in rest:
                variables.setdefault(variable, value)
            case ["set", variable, value, "CACHE" | "PARENT_SCOPE", *_]:
                variables[variable] = value
            case ["set", variable, *values]:
                variables[variable] = ";".join(values)
            case ["list", "APPEND", variable, *values]:
                variables[variable] = ";".join([variables.get(variable, _UNKNOWN), *values])
            case ["string", "TOLOWER", value, variable]:
                variables[variable] = value.lower()
            case ["string", "TOUPPER", value, variable]:
                variables[variable] = value.upper()
            case ["file", "GLOB" | "GLOB_RECURSE" as kind, variable, *patterns]:
                found = self._glob(patterns, is_recursive=kind == "GLOB_RECURSE")
                variables[variable] = ";".join(found)
            case _:
                self._forget(name, words)

    def _glob(self, patterns: Sequence[str], *, is_recursive: bool) -> list[str]:
        found = []
        for pattern in patterns:
            path = Path(os.path.normpath(self._folder / pattern))
            if _UNKNOWN in pattern or not path.is_relative_to(self._files.root):
                continue
            if is_recursive:
                path = path.parent / "**" / path.name
            found += glob.glob(str(path), recursive=True)  # noqa: PTH207 (the pattern is absolute)
        return found

    def _follow(self, name: str, words: Sequence[str]) -> None:
        """Carry out a command that runs other commands."""
        match [name, *words]:
            case ["add_subdirectory", folder, *rest] if "EXCLUDE_FROM_ALL" not in rest:
                self._read_folder(self._folder / folder)
            case ["include", file, *_] if file.endswith(".cmake"):
                self._read_file(self._folder / file)
            case ["include", module, *_]:
                self._read_module(module)
            case ["find_package", package, *rest] if "REQUIRED" in rest:
                self._uses.links.add(package)
                self._required_package = package.lower()
                self._read_module(f"Find{package}")
                self._required_package = ""
            case _ if name in self._functions and self._depth < _DEEPEST:
                parameters, body = self._functions[name]
                self._variables.update(zip(parameters, words, strict=False))
                self._variables["ARGN"] = ";".join(words[len(parameters) :])
                self._depth += 1
                self._run(iter(body))
                self._depth -= 1

    def _read_module(self, name: str) -> None:
        found = self._files.ending_with(f"{name}.cmake")
        if len(found) == 1:
            self._read_file(found[0])


def _until(end: str, commands: Iterator[CMakeCommand]) -> Iterator[CMakeCommand]:
    for command in commands:
        if command.name == end:
            return
        yield command


def _first_name(words: Sequence[str]) -> list[str]:
    """Return the library that `find_library` looks for. With several names, it is not a static one.

    Any of those would do, so the shared library is enough.
    """
    names: list[str] = []
    for word in words:
        if word.isupper() and names:  # This is the next keyword, such as HINTS.
            break
        if word != "NAMES":
            names.append(word)
    if len(names) > 1:
        return [names[0].removesuffix("_static")]
    return names
