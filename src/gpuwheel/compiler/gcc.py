"""Reads a gcc command line. A compile counts as understood only if each of its flags is of a known kind."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.compiler.call import Argument, NotUnderstood, read_options_file, split_arguments, words_of
from gpuwheel.compiler.depfile import Depfile

INCLUDE_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
PREPROCESSOR = (*INCLUDE_FOLDERS, "-D", "-U", "-include", "-imacros", "-isysroot", "--sysroot")
DEPFILE = ("-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP")
_LINKER = ("-L", "-l", "-Xlinker", "-Wl,", "-z", "-u", "-T", "-shared", "-rdynamic", "-s", "-pie", "-no-pie")
_WITH_VALUE = frozenset(
    {*PREPROCESSOR, *DEPFILE[:3], "-o", "-x", "-L", "-l", "-z", "-u", "-T", "-B", "--param", "-aux-info"}
    | {"-Xlinker", "-Xassembler", "-Xpreprocessor"}
)
_ATTACHED = (
    "-I",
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

_CODE_FLAG = re.compile(r"-[OgWwfm].*|-std=.*|-pthread|-pedantic.*|-pipe|-ansi|--param|-static.*|-nostdinc.*")
# These read or write files beside the object, ask the CPU, or need the unpreprocessed text.
_HIDDEN_EFFECT = re.compile(
    r".*=native|-W[ap],.*|-gsplit-dwarf|-g(gdb)?3|-wrapper|-f(profile|auto-profile|branch-prob|test-coverage|plugin"
    r"|module|deps|dump|stack-usage|callgraph|opt-info|save-|syntax-only|preprocessed|directives|compare-debug"
    r"|input-charset|sanitize-(ignore|black)list|diagnostics-format|record-gcc|time-|mem-).*"
)
_HARMLESS = re.compile(r"-Wa,--noexecstack|-Wa,-m[\w=-]+")
LANGUAGES = {".c": "c", **dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".cp"), "c++")}


@dataclass(frozen=True)
class GccCompile:
    """`gcc -c` of one file."""

    source: str
    output: str
    language: str
    preprocessor: tuple[Argument, ...]  # flags that are spent once the text is preprocessed
    code: tuple[str, ...]
    depfile: Depfile | None

    def preprocess_flags(self) -> list[str]:
        return [*self.code, *words_of(self.preprocessor), "-x", self.language]

    def preprocess_words(self, prefix_maps: Sequence[str]) -> list[str]:
        return [*self.preprocess_flags(), *prefix_maps, "-fno-working-directory", "-E", self.source]


def parse(words: Sequence[str], cwd: Path, more_with_value: Collection[str] = ()) -> list[Argument]:
    expanded = [new for word in words for new in (read_options_file(cwd / word[1:]) if word[:1] == "@" else [word])]
    return list(split_arguments(expanded, _WITH_VALUE.union(more_with_value), _ATTACHED))


def as_compile(arguments: Sequence[Argument], tool: str) -> GccCompile:
    sources, preprocessor = [], []
    code: list[str] = []
    language = output = ""
    for argument in arguments:
        flag = argument.flag
        if not flag:
            by_suffix = LANGUAGES.get(Path(argument.value).suffix)
            sources.append((argument.value, language or ("c++" if by_suffix and tool == "g++" else by_suffix)))
        elif flag == "-x":
            language = argument.value
        elif flag == "-o":
            output = argument.value
        elif flag in PREPROCESSOR or re.fullmatch(r"-Wp(,-[DU][^,]+)+", flag):
            preprocessor.append(argument)
        elif flag in ("-c", "-E", *DEPFILE, *_LINKER):
            pass
        elif _HARMLESS.fullmatch(flag) or (_CODE_FLAG.fullmatch(flag) and not _HIDDEN_EFFECT.fullmatch(flag)):
            code += argument.words
        else:
            raise NotUnderstood(flag)
    if len(sources) != 1 or sources[0][1] not in ("c", "c++") or output in ("-", "/dev/null"):
        raise NotUnderstood("its input or output")
    source, language = sources[0][0], str(sources[0][1])
    output = output or f"{Path(source).stem}.o"
    return GccCompile(source, output, language, tuple(preprocessor), tuple(code), depfile(arguments, output))


def depfile(arguments: Sequence[Argument], output: str) -> Depfile | None:
    given = {argument.flag: argument.value for argument in arguments if argument.flag in DEPFILE}
    if not given.keys() & {"-MD", "-MMD"}:
        return None
    targets = [a.value if a.flag == "-MT" else Depfile.escape(a.value) for a in arguments if a.flag in ("-MT", "-MQ")]
    path = given.get("-MF") or str(Path(output).with_suffix(".d"))
    return Depfile(path, " ".join(targets) or Depfile.escape(output), "-MP" in given)


def linker_words(arguments: Sequence[Argument]) -> Iterator[str]:
    for argument in arguments:
        if argument.flag == "-Wl,":
            yield from argument.value.split(",")
        elif argument.flag == "-Xlinker":
            yield argument.value
