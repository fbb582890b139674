"""Reads an nvcc command line, as far as the launcher has to change it. nvcc itself explains the rest."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuwheel.compiler.call import Argument, read_options_file, split_arguments
from gpuwheel.compiler.depfile import Depfile
from gpuwheel.core.system import SYSTEM

# Put into NVCC_APPEND_FLAGS and taken out again by the launcher, so that any other nvcc refuses to run.
GUARD = "--not-the-nvcc-of-gpuwheel"
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

_SHORT_NAMES = {
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--verbose": "-v",
    "--keep": "-keep",
    "--save-temps": "-keep",
    "-save-temps": "-keep",
    "--dryrun": "-dryrun",
    "--preprocess": "-E",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dlink-time-opt": "-dlto",
    **{f"-{flag}": flag for flag in ("-ptx", "-cubin", "-fatbin", "-cuda", "-optix-ir", "-ltoir", "-lib", "-run")},
    "--device-link": "-dlink",
    "--use-local-env": "-use-local-env",
}
_SHORT_NAMES_WITH_VALUE = {
    "--output-file": "-o",
    "--x": "-x",
    "--compiler-bindir": "-ccbin",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--options-file": "-optf",
    "--threads": "-t",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--library": "-l",
    "--library-path": "-L",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--archive-options": "-Xarchive",
    "--output-directory": "-odir",
    "--keep-dir": "-keep-dir",
    "--time": "-time",
    "--std": "-std",
    "--cudart": "-cudart",
    "--Werror": "-Werror",
    "--diag-suppress": "-diag-suppress",
    "--maxrregcount": "-maxrregcount",
}
_WITH_VALUE = frozenset((*_SHORT_NAMES_WITH_VALUE, *_SHORT_NAMES_WITH_VALUE.values(), "-Xfatbin", "-Xcudafe", "-Xcicc"))
_DEPFILE = ("-MD", "-MMD", "-MP", "-MF", "-MT")


def parse(words: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[Argument]:
    """All that nvcc would see, with each flag under its short name."""
    before, after = (SYSTEM.split(env.get(name, "")) for name in FLAG_VARIABLES)
    arguments: list[Argument] = []
    for argument in _split([word for word in (*before, *words, *after) if word != GUARD]):
        if argument.flag == "-optf":
            for name in argument.value.split(","):
                arguments += _split(read_options_file(cwd / name))
        else:
            arguments.append(argument)
    return arguments


def _split(words: Sequence[str]) -> Iterator[Argument]:
    for argument in split_arguments(words, _WITH_VALUE, ("-D", "-U", "-I", "-L")):
        flag = _SHORT_NAMES.get(argument.flag) or _SHORT_NAMES_WITH_VALUE.get(argument.flag, argument.flag)
        yield Argument("-t" if flag[:2] == "-t" and flag[2:].isdigit() else flag, argument.value, argument.words)


def for_listing(arguments: Sequence[Argument]) -> list[Argument]:
    """Without what the launcher does itself: the depfile, and running architectures side by side."""
    return [argument for argument in arguments if argument.flag not in (*_DEPFILE, "-t")]


def depfile(arguments: Sequence[Argument], output: str) -> Depfile | None:
    given = {argument.flag: argument.value for argument in arguments if argument.flag in _DEPFILE}
    if not given.keys() & {"-MD", "-MMD"}:
        return None
    path = given.get("-MF") or str(Path(output).with_suffix(".d"))
    return Depfile(path, Depfile.escape(given.get("-MT") or output), "-MP" in given)


def linker_words(arguments: Sequence[Argument]) -> Iterator[str]:
    for argument in arguments:
        if argument.flag == "-Xlinker":
            yield from argument.value.replace(",", " ").split()
