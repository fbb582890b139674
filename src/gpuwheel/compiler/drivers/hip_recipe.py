"""Reads the steps of a HIP compile from what `clang -###` lists."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.graph.recipe import MODULE_ID, OBJECT, Recipe, RecipeStep
from gpuwheel.compiler.server.call import NotUnderstood, split_arguments

_CC1_PREPROCESSOR = frozenset(
    {
        *gcc.PREPROCESSOR,
        "-internal-isystem",
        "-internal-externc-isystem",
        "-cxx-isystem",
        "-c-isystem",
    }
)
# This prefix adds -cuid to a command, with the id from the step's input file. clang names a file's
# private symbols after that id, and would otherwise make it from the path.
_WITH_MODULE_ID = ("/bin/sh", "-c", f'read -r id <{MODULE_ID}; exec "$@" "-cuid=$id"', "sh")


@dataclass(frozen=True)
class _ClangPass(gcc.GccCompile):
    """One run of clang's preprocessor, for the host or for one GPU."""

    def preprocess_words(self, prefix_maps: Sequence[str]) -> list[str]:
        macro_maps = [flag for flag in prefix_maps if flag.startswith("-fmacro-")]
        return [*self.preprocess_flags(), *macro_maps, self.source]


def hip_recipe(listing: str, keep: Path, output: str, cwd: Path, tools: Sequence[Path]) -> Recipe:
    """Read what clang printed for `hip.for_listing`, with TMPDIR set to `keep`.

    `tools` are the folders that hold the compiler's own files.
    """
    try:
        commands = [shlex.split(line) for line in listing.splitlines() if line.startswith(' "')]
    except ValueError as error:
        raise NotUnderstood("clang's quoting") from error
    compiler = ""
    passes: dict[str, gcc.GccCompile] = {}
    steps = []
    written = set()
    for argv in commands:
        if _is_cc1(argv) and "-E" in argv:
            compiler = argv[0]
            preprocessing = _read_pass(argv[1:])
            passes[preprocessing.output] = preprocessing
            written.add(preprocessing.output)
        else:
            step = _read_step(argv, keep, written, cwd, tools)
            steps.append(step)
            written.update(step.outputs.values())
    sources = {preprocessing.source for preprocessing in passes.values()}
    if len(sources) != 1 or not steps or OBJECT not in steps[-1].outputs:
        raise NotUnderstood("clang does not make one object of one file")
    warnings = "".join(re.findall(r"^\S+: warning: .*\n", listing, re.MULTILINE))
    return Recipe(sources.pop(), output, compiler, passes, steps, {}, warnings)


def _is_cc1(argv: Sequence[str]) -> bool:
    """Whether the command is clang's compiler proper, and not a linker or a bundler."""
    return len(argv) > 1 and argv[1] == "-cc1"


def _read_pass(words: Sequence[str]) -> _ClangPass:
    *flags, dash_o, output, dash_x, language, source = words
    if (dash_o, dash_x) != ("-o", "-x"):
        raise NotUnderstood("clang's preprocessing")
    if "-include-pch" in flags:
        raise NotUnderstood("it uses a precompiled header")
    preprocessor = []
    code: list[str] = []
    for argument in split_arguments(flags, _CC1_PREPROCESSOR, ()):
        if argument.flag in _CC1_PREPROCESSOR:
            preprocessor.append(argument)
        else:
            code += argument.words
    return _ClangPass(
        source, output, language, tuple(preprocessor), tuple(code), None, is_for_clang=True
    )


class _LocalNames:
    """Gives each intermediate file of one step a local name, such as unit1.o."""

    def __init__(self, keep: Path) -> None:
        self._object_path = str(keep / OBJECT)
        self._any_path = re.compile(rf"{re.escape(str(keep))}/[^,]+")
        self._counts: Counter[str] = Counter()
        self.by_recipe_name: dict[str, str] = {}

    def replace_in(self, word: str) -> str:
        return self._any_path.sub(lambda match: self._name_for(match[0]), word)

    def _name_for(self, path: str) -> str:
        if path == self._object_path:
            return self.by_recipe_name.setdefault(OBJECT, OBJECT)
        if path not in self.by_recipe_name:
            suffix = Path(path).suffix
            self._counts[suffix] += 1
            self.by_recipe_name[path] = f"unit{self._counts[suffix]}{suffix}"
        return self.by_recipe_name[path]


def _read_step(
    argv: Sequence[str], keep: Path, written: set[str], cwd: Path, tools: Sequence[Path]
) -> RecipeStep:
    """Rewrite a command to use local file names. `written` are the files of earlier steps."""
    program = Path(argv[0]).name
    is_bundler = program.startswith("clang-offload-bundler")
    if not (_is_cc1(argv) or program in ("lld", "ld.lld") or is_bundler):
        raise NotUnderstood(f"clang's step {program}")
    local_names = _LocalNames(keep)
    words = [argv[0]]
    for previous, word in pairwise(argv):
        flag, _, value = word.rpartition("=")
        is_in_toolchain = any(Path(value).is_relative_to(folder) for folder in tools)
        if f"{keep}/" in word:
            words.append(local_names.replace_in(word))
        elif flag.endswith("-compilation-dir"):
            words.append(f"{flag}=.")
        elif previous == "-main-file-name" or value == "/dev/null" or is_in_toolchain:
            words.append(word)
        elif "/" in word or (cwd / value[:200]).is_file():
            raise NotUnderstood(f"{program} is given the file {word}")
        elif flag != "-cuid":
            words.append(word)

    inputs, outputs = {}, {}
    for name, local in local_names.by_recipe_name.items():
        if name in written:
            inputs[local] = name
        else:
            outputs[local] = name
    if any(word.startswith("-cuid=") for word in argv):
        words = [*_WITH_MODULE_ID, *words]
        inputs[MODULE_ID] = MODULE_ID
    tool, arch = _tool_and_arch(argv)
    return RecipeStep(tool, arch, tuple(words), inputs, outputs)


def _tool_and_arch(argv: Sequence[str]) -> tuple[str, str]:
    """Return the name under which a step is shown, and its GPU if it has one."""
    is_for_a_gpu = "-fcuda-is-device" in argv or argv[0].endswith("lld")
    if not is_for_a_gpu:
        tool = "host clang" if "-cc1" in argv else "bundler"
        return tool, ""
    tool = "clang" if "-cc1" in argv else "lld"
    arch = re.search(r"(?:-target-cpu |mcpu=)(gfx\S+)", " ".join(argv))
    if arch is None:
        return tool, ""
    return tool, arch[1]
