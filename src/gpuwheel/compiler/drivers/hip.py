"""Reads a command line of hipcc or AMD's clang, and the steps that its `-###` lists."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.archs import ArchPolicy
from gpuwheel.compiler.drivers.safe_flags import is_safe_for_clang
from gpuwheel.compiler.graph.recipe import MODULE_ID, OBJECT, Recipe, RecipeStep
from gpuwheel.compiler.server.call import Argument, NotUnderstood, option, split_arguments, words_of
from gpuwheel.core.arch import Arch

_TARGET_FLAGS = ("--offload-arch", "--amdgpu-target", "--cuda-gpu-arch")
_WITH_VALUE: tuple[str, ...] = (
    *_TARGET_FLAGS,
    "-mllvm",
    "-Xclang",
    "-Xarch_device",
    "-Xarch_host",
    "-Xoffload-linker",
    "-target",
)
_WITH_VALUE += ("-include-pch",)  # which would otherwise be read as -include with a value
_CC1_PREPROCESSOR = (
    *gcc.PREPROCESSOR,
    "-internal-isystem",
    "-internal-externc-isystem",
    "-cxx-isystem",
    "-c-isystem",
)
_ALWAYS_SAFE = ("", "-c", "-o", "-x", *gcc.DEPFILE, *gcc.LINKER)
# clang names a file's private symbols after this id, which it would otherwise make from the path.
_WITH_ID = ("/bin/sh", "-c", f'read -r id <{MODULE_ID}; exec "$@" "-cuid=$id"', "sh")


@dataclass(frozen=True)
class _Pass(gcc.GccCompile):
    """One run of clang's preprocessor, for the host or for one GPU."""

    def preprocess_words(self, prefix_maps: Sequence[str]) -> list[str]:
        maps = (flag for flag in prefix_maps if flag.startswith("-fmacro-"))
        return [*self.preprocess_flags(), *maps, self.source]


def parse(words: Sequence[str], cwd: Path) -> list[Argument]:
    return gcc.parse(words, cwd, _WITH_VALUE)


def fit_targets(arguments: Sequence[Argument], policy: ArchPolicy) -> tuple[list[Argument], str]:
    """As for nvcc: the new arguments, and a sentence about the change if the user should hear of it."""
    given = [
        name
        for a in arguments
        if a.flag in _TARGET_FLAGS
        for name in re.findall(r"[^,;]+", a.value)
    ]
    wanted = list(map(str, policy.wanted.archs))
    chosen, change = wanted, ""
    if "native" in given:
        change = f"replaced the target `native` with {', '.join(wanted)}"
    elif given and policy.force and set(given) != set(wanted):
        change = f"replaced the project's targets {', '.join(given)} with {', '.join(wanted)}"
    elif given:
        chosen = [
            name for name in given if any(Arch(name).runs_on(gpu) for gpu in policy.wanted.archs)
        ] or given
        if dropped := [name for name in given if name not in chosen]:
            change = f"dropped targets that were not asked for: {', '.join(dropped)}"
    targets = (
        Argument(_TARGET_FLAGS[0], name, (f"{_TARGET_FLAGS[0]}={name}",))
        for name in dict.fromkeys(chosen)
    )
    return [
        *(argument for argument in arguments if argument.flag not in _TARGET_FLAGS),
        *targets,
    ], change


def for_listing(arguments: Sequence[Argument], keep: Path) -> list[str]:
    for argument in arguments:
        if not (
            argument.flag in _ALWAYS_SAFE
            or gcc.is_for_the_preprocessor(argument)
            or is_safe_for_clang(argument)
        ):
            raise NotUnderstood(" ".join(argument.words))
    kept = [
        a
        for a in arguments
        if a.flag not in (*gcc.DEPFILE, "-o") and not a.flag.startswith("-parallel-jobs")
    ]
    return words_of(
        [option("-###"), option("-no-integrated-cpp"), *kept, option("-o", str(keep / OBJECT))]
    )


def hip_recipe(listing: str, keep: Path, output: str, cwd: Path, tools: Sequence[Path]) -> Recipe:
    """Read what the call of `for_listing` printed, with TMPDIR set to `keep`. `tools` hold the compiler's files."""
    try:
        commands = [shlex.split(line) for line in listing.splitlines() if line.startswith(' "')]
    except ValueError as error:
        raise NotUnderstood("clang's quoting") from error
    passes: dict[str, gcc.GccCompile] = {}
    tasks: list[RecipeStep] = []
    for argv in commands:
        if argv[1:2] == ["-cc1"] and "-E" in argv:
            compiler, text = argv[0], _pass(argv[1:])
            passes[text.output] = text
        else:
            made = {*passes, *(name for task in tasks for name in task.outputs.values())}
            tasks.append(_task(argv, keep, made, cwd, tools))
    if (
        len(sources := {text.source for text in passes.values()}) != 1
        or not tasks
        or OBJECT not in tasks[-1].outputs
    ):
        raise NotUnderstood("clang does not make one object of one file")
    warnings = "".join(re.findall(r"^\S+: warning: .*\n", listing, re.MULTILINE))
    return Recipe(sources.pop(), output, compiler, passes, tasks, {}, warnings)


def _pass(words: Sequence[str]) -> _Pass:
    *flags, dash_o, output, dash_x, language, source = words
    if (dash_o, dash_x) != ("-o", "-x"):
        raise NotUnderstood("clang's preprocessing")
    if "-include-pch" in flags:
        raise NotUnderstood("it uses a precompiled header")
    arguments = list(split_arguments(flags, frozenset(_CC1_PREPROCESSOR), ()))
    preprocessor = tuple(argument for argument in arguments if argument.flag in _CC1_PREPROCESSOR)
    code = words_of([argument for argument in arguments if argument.flag not in _CC1_PREPROCESSOR])
    return _Pass(source, output, language, preprocessor, tuple(code), None, is_for_clang=True)


def _task(
    argv: Sequence[str], keep: Path, made: set[str], cwd: Path, tools: Sequence[Path]
) -> RecipeStep:
    program = Path(argv[0]).name
    if not (
        argv[1:2] == ["-cc1"]
        or program in ("lld", "ld.lld")
        or program.startswith("clang-offload-bundler")
    ):
        raise NotUnderstood(f"clang's step {program}")
    local: dict[str, str] = {}
    counts: Counter[str] = Counter()

    def local_name(match: re.Match[str]) -> str:
        name, suffix = OBJECT if match[0] == str(keep / OBJECT) else match[0], Path(match[0]).suffix
        if name not in local:
            counts[suffix] += name != OBJECT
            local[name] = OBJECT if name == OBJECT else f"unit{counts[suffix]}{suffix}"
        return local[name]

    words = [argv[0]]
    for before, word in pairwise(argv):
        flag, _, value = word.rpartition("=")
        if f"{keep}/" in word:
            words.append(re.sub(rf"{re.escape(str(keep))}/[^,]+", local_name, word))
        elif flag.endswith("-compilation-dir"):
            words.append(f"{flag}=.")
        elif (
            before == "-main-file-name"
            or value == "/dev/null"
            or any(map(Path(value).is_relative_to, tools))
        ):
            words.append(word)
        elif "/" in word or (cwd / value[:200]).is_file():
            raise NotUnderstood(f"{program} is given the file {word}")
        elif flag != "-cuid":
            words.append(word)
    inputs = {own: name for name, own in local.items() if name in made}
    if any(word.startswith("-cuid=") for word in argv):
        words, inputs = [*_WITH_ID, *words], {**inputs, MODULE_ID: MODULE_ID}
    is_gpu = "-fcuda-is-device" in argv or program.endswith("lld")
    arch = re.search(r"(?:-target-cpu |mcpu=)(gfx\S+)", " ".join(argv)) if is_gpu else None
    tool = (
        ("clang" if is_gpu else "host clang") if "-cc1" in argv else "lld" if is_gpu else "bundler"
    )
    outputs = {own: name for name, own in local.items() if name not in made}
    return RecipeStep(tool, arch[1] if arch else "", tuple(words), inputs, outputs)
