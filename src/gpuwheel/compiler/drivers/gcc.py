"""Reads a gcc command line.

A compile counts as understood only if each of its flags is known to be safe.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.quoting import split_gcc_file
from gpuwheel.compiler.drivers.safe_flags import is_safe_for_gcc
from gpuwheel.compiler.server.call import (
    Argument,
    NotUnderstood,
    read_options_file,
    split_arguments,
    words_of,
)

INCLUDE_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
PREPROCESSOR = (*INCLUDE_FOLDERS, "-D", "-U", "-include", "-imacros", "-isysroot", "--sysroot")
DEPFILE = ("-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP")
LINKER = (
    "-L",
    "-l",
    "-Xlinker",
    "-Wl,",
    "-z",
    "-u",
    "-T",
    "-shared",
    "-rdynamic",
    "-s",
    "-pie",
    "-no-pie",
)
# These flags take the next word as their value.
_WITH_VALUE = frozenset(
    {
        *PREPROCESSOR,
        "-MF",
        "-MT",
        "-MQ",
        "-o",
        "-x",
        "-L",
        "-l",
        "-z",
        "-u",
        "-T",
        "-B",
        "--param",
        "-aux-info",
        "-Xlinker",
        "-Xassembler",
        "-Xpreprocessor",
        "--output",
        "--language",
        "--include",
        "--std",
    }
)
# These flags can have their value in the same word.
_ATTACHED = (
    "-I",
    "-include",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-D",
    "-U",
    "-MF",
    "-MT",
    "-MQ",
    "-o",
    "-x",
    "-L",
    "-l",
    "-Wl,",
)

_SHORT_NAMES = {
    "--compile": "-c",
    "--assemble": "-S",
    "--preprocess": "-E",
    "--dependencies": "-M",
    "--user-dependencies": "-MM",
    "--output": "-o",
    "--language": "-x",
    "--include": "-include",
    "--shared": "-shared",
    "--verbose": "-v",
}

PREFIX_MAP = re.compile(r"-f(file|macro|debug)-prefix-map=(.*)=(.*)")
HEADER_SUFFIXES = (".h", ".hh", ".H", ".hp", ".hxx", ".hpp", ".HPP", ".h++", ".tcc")
LANGUAGES = {
    ".c": "c",
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".cp"), "c++"),
}


@dataclass(frozen=True)
class GccCompile:
    """A call of `gcc -c` or `gcc -E` on one file, with its flags sorted by what they affect."""

    source: str
    output: str
    language: str
    preprocessor: tuple[Argument, ...]  # These flags have no effect after preprocessing.
    code: tuple[str, ...]  # These flags affect the generated code, and may define macros too.
    depfile: Depfile | None
    is_for_nvcc: bool = False  # Unlike gcc, nvcc always preprocesses in a separate pass.
    is_for_clang: bool = False

    def preprocess_flags(self) -> list[str]:
        """Return the project's flags that can affect the preprocessed text."""
        return [*self.code, *words_of(self.preprocessor), "-x", self.language]

    def preprocess_words(self, prefix_maps: Sequence[str]) -> list[str]:
        """Return the arguments that make the compiler print the preprocessed text."""
        # The project's own prefix maps come after gpuwheel's, so that they win.
        words = [*prefix_maps, *self.preprocess_flags()]
        words.append("-dI")  # This shows each name that was included.
        if not self.is_for_nvcc:
            words.append("-fpch-preprocess")  # This shows each precompiled header.
        return [*words, "-fno-working-directory", "-E", self.source]


def parse(words: Sequence[str], cwd: Path, more_with_value: Collection[str] = ()) -> list[Argument]:
    """Return all the arguments that gcc would see, with each flag under its short name."""
    with_value = _WITH_VALUE.union(more_with_value)
    arguments = []
    for argument in split_arguments(_expand(words, cwd), with_value, _ATTACHED):
        flag = _SHORT_NAMES.get(argument.flag, argument.flag)
        arguments.append(Argument(flag, argument.value, argument.words))
    return arguments


def _expand(words: Sequence[str], cwd: Path, open_files: tuple[str, ...] = ()) -> list[str]:
    """Replace each @file with its words, which may name more such files."""
    expanded = []
    for word in words:
        if word in open_files:
            raise NotUnderstood(f"{word} includes itself")
        if word.startswith("@"):
            inner = split_gcc_file(read_options_file(cwd / word[1:]))
            expanded += _expand(inner, cwd, (*open_files, word))
        else:
            expanded.append(word)
    return expanded


def is_for_the_preprocessor(argument: Argument) -> bool:
    return argument.flag in PREPROCESSOR or bool(re.fullmatch(r"-Wp(,-[DU][^,]+)+", argument.flag))


def as_compile(arguments: Sequence[Argument], tool: str, action: str = "-c") -> GccCompile:
    """Sort the arguments of a call that does `action` to one file, or raise NotUnderstood."""
    sources, preprocessor = [], []
    code: list[str] = []
    forced_language = output = ""
    for argument in arguments:
        flag = argument.flag
        if argument.is_input:
            language = forced_language or _language_by_suffix(argument.value, tool)
            sources.append((argument.value, language))
        elif flag == "-x":
            forced_language = argument.value
        elif flag == "-o":
            output = argument.value
        elif is_for_the_preprocessor(argument):
            preprocessor.append(argument)
        elif flag in ("-c", action, *DEPFILE, *LINKER):
            pass
        elif _is_safe(argument):
            code += argument.words
        else:
            raise NotUnderstood(flag)
    if len(sources) != 1:
        raise NotUnderstood("its input or output")
    source, language = sources[0]
    if language not in ("c", "c++") or output in ("-", os.devnull):
        raise NotUnderstood("its input or output")
    output = output or f"{Path(source).stem}.o"
    dependency_file = depfile(arguments, output)
    return GccCompile(source, output, language, tuple(preprocessor), tuple(code), dependency_file)


def _language_by_suffix(source: str, tool: str) -> str:
    """Return "c", "c++", or "" for an unknown suffix. g++ compiles even a .c file as C++."""
    language = LANGUAGES.get(Path(source).suffix, "")
    if language and tool == "g++":
        return "c++"
    return language


def _is_safe(argument: Argument) -> bool:
    if argument.flag == "-Xassembler":
        return is_safe_for_gcc(f"-Wa,{argument.value}")
    return is_safe_for_gcc(argument.flag)


def depfile(arguments: Sequence[Argument], output: str) -> Depfile | None:
    """Return the dependency file that the call asks for, if it asks for one."""
    given = {argument.flag: argument.value for argument in arguments if argument.flag in DEPFILE}
    if not Depfile.is_asked_for(given):
        return None
    targets = []
    for argument in arguments:
        if argument.flag == "-MT":
            targets.append(argument.value)
        elif argument.flag == "-MQ":
            targets.append(Depfile.escape(argument.value))
    return Depfile.from_flags(given, output, target=" ".join(targets) or Depfile.escape(output))


def linker_words(arguments: Sequence[Argument]) -> Iterator[str]:
    """Yield the words that the call passes on to the linker."""
    for argument in arguments:
        if argument.flag == "-Wl,":
            yield from argument.value.split(",")
        elif argument.flag == "-Xlinker":
            yield argument.value
