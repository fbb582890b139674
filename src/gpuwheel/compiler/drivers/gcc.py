"""Reads a gcc command line. A compile counts as understood only if each of its flags is known to be safe."""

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
_WITH_VALUE = frozenset(
    {
        *PREPROCESSOR,
        *DEPFILE[:3],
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
    }
    | {"-Xlinker", "-Xassembler", "-Xpreprocessor", "--output", "--language", "--include", "--std"}
)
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
    """`gcc -c` of one file."""

    source: str
    output: str
    language: str
    preprocessor: tuple[Argument, ...]  # flags that are spent once the text is preprocessed
    code: tuple[str, ...]
    depfile: Depfile | None
    is_for_nvcc: bool = False  # nvcc, unlike gcc, preprocesses in a pass of its own anyway
    is_for_clang: bool = False

    def preprocess_flags(self) -> list[str]:
        return [*self.code, *words_of(self.preprocessor), "-x", self.language]

    def preprocess_words(self, prefix_maps: Sequence[str]) -> list[str]:
        """The project's own prefix maps come after gpuwheel's, so that they win."""
        # -dI shows each name that was included, and -fpch-preprocess each precompiled header.
        shown = ["-dI"] if self.is_for_nvcc else ["-dI", "-fpch-preprocess"]
        return [
            *prefix_maps,
            *self.preprocess_flags(),
            *shown,
            "-fno-working-directory",
            "-E",
            self.source,
        ]


def parse(words: Sequence[str], cwd: Path, more_with_value: Collection[str] = ()) -> list[Argument]:
    arguments = split_arguments(_expand(words, cwd), _WITH_VALUE.union(more_with_value), _ATTACHED)
    return [Argument(_SHORT_NAMES.get(a.flag, a.flag), a.value, a.words) for a in arguments]


def _expand(words: Sequence[str], cwd: Path, within: tuple[str, ...] = ()) -> list[str]:
    """Replace each @file with its words, which may name more such files."""
    expanded = []
    for word in words:
        if word in within:
            raise NotUnderstood(f"{word} includes itself")
        if word.startswith("@"):
            inner = split_gcc_file(read_options_file(cwd / word[1:]))
            expanded += _expand(inner, cwd, (*within, word))
        else:
            expanded.append(word)
    return expanded


def is_for_the_preprocessor(argument: Argument) -> bool:
    return argument.flag in PREPROCESSOR or bool(re.fullmatch(r"-Wp(,-[DU][^,]+)+", argument.flag))


def as_compile(arguments: Sequence[Argument], tool: str, action: str = "-c") -> GccCompile:
    """Take apart a call that does `action` to one file, or raise NotUnderstood."""
    sources, preprocessor = [], []
    code: list[str] = []
    language = output = ""
    for argument in arguments:
        flag = argument.flag
        if not flag:
            by_suffix = LANGUAGES.get(Path(argument.value).suffix)
            sources.append(
                (argument.value, language or ("c++" if by_suffix and tool == "g++" else by_suffix))
            )
        elif flag == "-x":
            language = argument.value
        elif flag == "-o":
            output = argument.value
        elif is_for_the_preprocessor(argument):
            preprocessor.append(argument)
        elif flag in ("-c", action, *DEPFILE, *LINKER):
            pass
        elif is_safe_for_gcc(f"-Wa,{argument.value}" if flag == "-Xassembler" else flag):
            code += argument.words
        else:
            raise NotUnderstood(flag)
    if len(sources) != 1 or sources[0][1] not in ("c", "c++") or output in ("-", os.devnull):
        raise NotUnderstood("its input or output")
    source, language = sources[0][0], str(sources[0][1])
    output = output or f"{Path(source).stem}.o"
    return GccCompile(
        source, output, language, tuple(preprocessor), tuple(code), depfile(arguments, output)
    )


def depfile(arguments: Sequence[Argument], output: str) -> Depfile | None:
    given = {argument.flag: argument.value for argument in arguments if argument.flag in DEPFILE}
    if not Depfile.is_asked_for(given):
        return None
    targets = [
        a.value if a.flag == "-MT" else Depfile.escape(a.value)
        for a in arguments
        if a.flag in ("-MT", "-MQ")
    ]
    path = given.get("-MF") or Depfile.default_path(output)
    return Depfile(
        path, " ".join(targets) or Depfile.escape(output), "-MP" in given, "-MMD" not in given
    )


def linker_words(arguments: Sequence[Argument]) -> Iterator[str]:
    for argument in arguments:
        if argument.flag == "-Wl,":
            yield from argument.value.split(",")
        elif argument.flag == "-Xlinker":
            yield argument.value
