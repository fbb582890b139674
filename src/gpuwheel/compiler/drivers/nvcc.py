"""Reads an nvcc command line, as far as gpuwheel has to change it.

The rest is left to nvcc, whose list of steps `nvcc_recipe.py` reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.quoting import split_nvcc_file, split_nvcc_variable
from gpuwheel.compiler.drivers.safe_flags import is_safe_for_nvcc
from gpuwheel.compiler.server.call import (
    Argument,
    NotUnderstood,
    read_options_file,
    split_arguments,
)

# gpuwheel puts this flag into NVCC_APPEND_FLAGS, and takes it out of each call that it answers.
# So an nvcc that is called without the launcher refuses to run.
GUARD = "--not-the-nvcc-of-gpuwheel"
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

# Most options have their long name, with one dash less, as their short name. These are the others.
_SHORT_NAMES = {
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--device-link": "-dlink",
    "--no-device-link": "-nodlink",
    "--relocatable-link": "-r",
    "--verbose": "-v",
    "--save-temps": "-keep",
    "-save-temps": "-keep",
    "--preprocess": "-E",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dlink-time-opt": "-dlto",
    "--lto": "-dlto",
    "-lto": "-dlto",
    "--debug": "-g",
    "--device-debug": "-G",
    "--generate-line-info": "-lineinfo",
    "--disable-warnings": "-w",
    "--resource-usage": "-res-usage",
    "--display-error-number": "-err-no",
    "--no-display-error-number": "-no-err-no",
    "--extensible-whole-program": "-ewp",
    "--relocatable-ptx": "-reloc-ptx",
    "--objdir-as-tempdir": "-objtemp",
    "--no-exceptions": "-noeh",
    "--no-host-device-initializer-list": "-nohdinitlist",
    "--no-host-device-move-forward": "-nohdmoveforward",
}
_SHORT_NAMES_WITH_VALUE = {
    "--output-file": "-o",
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
    "--archiver-binary": "-arbin",
    "--libdevice-directory": "-ldir",
    "--target-directory": "-target-dir",
    "--optimize": "-O",
    "--Ofast-compile": "-Ofc",
    "--optimization-info": "-opt-info",
    "--machine": "-m",
    "--relocatable-device-code": "-rdc",
    "--entries": "-e",
    "--brief-diagnostics": "-brief-diag",
    "--jump-table-density": "-jtd",
    "--host-linker-script": "-hls",
}
# These also take a value, and have the same name after one dash or two.
_OTHERS_WITH_VALUE = """
    x std cudart cudadevrt keep-dir time run-args sanitize frandom-seed
    Werror diag-error diag-suppress diag-warn Xfatbin Xcudafe Xcicc
    maxrregcount ftz prec-div prec-sqrt fmad dopt default-stream
    split-compile split-compile-extended compress-mode fdevice-time-trace
    ftemplate-depth ftemplate-backtrace-limit device-stack-protector
    static-global-template-stub device-entity-has-hidden-visibility
"""
_WITH_VALUE = frozenset(
    {
        *_SHORT_NAMES_WITH_VALUE.keys(),
        *_SHORT_NAMES_WITH_VALUE.values(),
        *(f"-{name}" for name in _OTHERS_WITH_VALUE.split()),
        *(f"--{name}" for name in _OTHERS_WITH_VALUE.split()),
    }
)
_ATTACHED = ("-D", "-U", "-I", "-L")
# These start with -l, but do not name a library.
_NOT_LIBRARIES = ("-lib", "-link", "-lineinfo", "-ltoir", "-ldir")
_DEPFILE = ("-MD", "-MMD", "-MP", "-MF", "-MT")


def parse(words: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[Argument]:
    """Return all the arguments that nvcc would see, with each flag under its short name."""
    before, after = (split_nvcc_variable(env.get(name, "")) for name in FLAG_VARIABLES)
    all_words = [word for word in (*before, *words, *after) if word != GUARD]
    return _expand(all_words, cwd, ())


def _expand(words: Sequence[str], cwd: Path, open_files: tuple[str, ...]) -> list[Argument]:
    """Replace each options file with its arguments, which may name more such files."""
    arguments = []
    for argument in split_arguments(words, _WITH_VALUE, _ATTACHED, any_flag_takes_equals=True):
        flag = _short_name(argument.flag)
        if flag != "-optf":
            arguments.append(Argument(flag, argument.value, argument.words))
            continue
        for name in argument.value.split(","):
            if name in open_files:
                raise NotUnderstood(f"{name} includes itself")
            inner = split_nvcc_file(read_options_file(cwd / name))
            arguments += _expand(inner, cwd, (*open_files, name))
    return arguments


def _short_name(flag: str) -> str:
    short = _SHORT_NAMES.get(flag) or _SHORT_NAMES_WITH_VALUE.get(flag)
    if short:
        return short
    if flag.startswith("--"):
        return flag[1:]
    if flag.startswith("-t") and flag[2:].isdigit():
        return "-t"
    if flag.startswith("-l") and flag not in _NOT_LIBRARIES:
        return "-l"
    return flag


def for_listing(arguments: Sequence[Argument]) -> list[Argument]:
    """Return the arguments for `nvcc --dryrun`. Raise NotUnderstood for an unsafe flag.

    gpuwheel itself writes the dependency file and runs steps in parallel, so those flags go.
    """
    for argument in arguments:
        if argument.flag and not is_safe_for_nvcc(argument):
            raise NotUnderstood(" ".join(argument.words))
    return [argument for argument in arguments if argument.flag not in (*_DEPFILE, "-t")]


def read_listing(listing: str) -> tuple[list[str], str]:
    """Split the output of `nvcc --dryrun` into its lines of shell, and nvcc's own warnings."""
    lines = []
    warnings = ""
    for line in listing.split("\n"):
        if line.startswith("#$ "):
            lines.append(line.removeprefix("#$ "))
        elif line:
            warnings += f"{line}\n"
    return lines, warnings


def depfile(arguments: Sequence[Argument], output: str) -> Depfile | None:
    """Return the dependency file that the call asks for, if it asks for one."""
    given = {argument.flag: argument.value for argument in arguments if argument.flag in _DEPFILE}
    if not Depfile.is_asked_for(given):
        return None
    return Depfile.from_flags(given, output, target=Depfile.escape(given.get("-MT") or output))


def linker_words(arguments: Sequence[Argument]) -> Iterator[str]:
    """Yield the words that the call passes on to the linker."""
    for argument in arguments:
        if argument.flag == "-Xlinker":
            yield from argument.value.replace(",", " ").split()
