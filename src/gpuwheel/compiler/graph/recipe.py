"""The steps that make one object, as gcc takes them or as `nvcc --dryrun` lists them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from gpuwheel.compiler.drivers import gcc, nvcc
from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.drivers.quoting import split_simple_command
from gpuwheel.compiler.server.call import NotUnderstood, words_of

OBJECT = "unit.o"
MODULE_ID = "unit.module_id"

_ROLE = re.compile(
    r"\.(cpp[14]\.ii|cudafe1\.(cpp|c|gpu|stub\.c)|module_id|ptx|cubin|ltoir|fatbin(\.c)?)$"
)
_NEVER_READ = (".cudafe1.c", ".cudafe1.gpu", ".fatbin")
_SOURCE_FLAGS = ("--orig_src_file_name", "--orig_src_path_name")
_NAME_FLAGS = ("--stub_file_name", "--include_file_name")


@dataclass(frozen=True)
class RecipeStep:
    """A command that reads and writes only its own folder.

    The files there are named by role alone (unit.ptx), so that neither the source's name nor the other
    architectures of the call reach its key. `inputs` and `outputs` map those names to the recipe's.
    """

    tool: str
    arch: str
    argv: tuple[str, ...]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


@dataclass(frozen=True)
class Recipe:
    source: str
    output: str
    compiler: str
    passes: Mapping[str, GccCompile]  # the preprocessing that makes each text
    steps: Sequence[RecipeStep]
    env: Mapping[str, str]
    messages: str = ""  # what the driver itself said about the call


def host_recipe(compiler: str, call: GccCompile) -> Recipe:
    name, language = (
        ("unit.i", "cpp-output") if call.language == "c" else ("unit.ii", "c++-cpp-output")
    )
    # The comments that mark a fall-through are gone from the text.
    task = _host_task(
        compiler, [*call.code, "-Wno-implicit-fallthrough", "-x", language, name], {name: name}
    )
    return Recipe(call.source, call.output, compiler, {name: call}, [task], {})


def _host_task(compiler: str, words: Sequence[str], inputs: Mapping[str, str]) -> RecipeStep:
    return RecipeStep("host", "", (compiler, *words, "-c", "-o", OBJECT), inputs, {OBJECT: OBJECT})


def cuda_recipe(
    listing: str, keep: str, cwd: Path, toolkit: Path, label: Callable[[str], str]
) -> Recipe:
    """Read the output of `nvcc --dryrun --keep --keep-dir KEEP -c`."""
    lines, warnings = nvcc.read_listing(listing)
    env, commands = _commands(lines)
    *early, last = commands or [[]]
    if "-c" not in last:
        raise NotUnderstood("nvcc does not end with one host compile")
    final = _gcc_call(last, cwd, "-c")
    if not early:  # a .cpp file
        return replace(host_recipe(last[0], final), messages=warnings)

    passes, tasks = {}, []
    made = {MODULE_ID}
    for argv in early:
        if argv[0] == last[0] and "-E" in argv:
            text = replace(_gcc_call(argv, cwd, "-E"), is_for_nvcc=True)
            passes[text.output] = text
            made.add(text.output)
        else:
            tasks.append(_device_task(argv, keep, made, cwd, label))
            made.update(tasks[-1].outputs.values())
    if len(sources := {text.source for text in passes.values()}) != 1 or final.source not in made:
        raise NotUnderstood("nvcc compiles more than one file")

    # The generated host code includes these two by name, and otherwise only the toolkit's headers.
    stub, fatbin = (
        final.source.removesuffix("cpp") + "stub.c",
        [name for name in made if name.endswith(".fatbin.c")],
    )
    flags = [
        a
        for a in final.preprocessor
        if a.flag not in gcc.INCLUDE_FOLDERS or a.value.startswith(f"{toolkit}/")
    ]
    if (
        stub not in made
        or len(fatbin) != 1
        or any(a.flag in ("-include", "-imacros") for a in flags)
    ):
        raise NotUnderstood("the inputs of nvcc's host compile")
    flags = [
        a for a in flags if not a.value.startswith("__CUDA_ARCH_LIST__=")
    ]  # all of its uses are expanded
    inputs = {
        "unit.cudafe1.cpp": final.source,
        "unit.cudafe1.stub.c": stub,
        "unit.fatbin.c": fatbin[0],
    }
    tasks.append(
        _host_task(
            last[0], [*final.code, *words_of(flags), "-x", "c++", "unit.cudafe1.cpp"], inputs
        )
    )
    return Recipe(sources.pop(), final.output, last[0], passes, tasks, env, warnings)


def _gcc_call(argv: Sequence[str], cwd: Path, action: str) -> GccCompile:
    call = gcc.as_compile(gcc.parse(argv[1:], cwd), "gcc", action)
    if call.depfile:
        raise NotUnderstood("a dependency file of the host compiler")
    return call


def _commands(lines: Sequence[str]) -> tuple[dict[str, str], list[list[str]]]:
    env: dict[str, str] = {}
    commands = []
    for line in lines:
        if setting := re.match(r"(\w+)=(.*)", line):
            env[setting[1]] = setting[2]
        elif not line.startswith("rm "):
            commands.append(
                split_simple_command(line.replace('"$CICC_PATH/', f'"{env.get("CICC_PATH")}/'))
            )
    return {
        name: env[name] for name in ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR") if name in env
    }, commands


def _device_task(
    argv: Sequence[str], keep: str, made: set[str], cwd: Path, label: Callable[[str], str]
) -> RecipeStep:
    tool = Path(argv[0]).name
    if tool not in ("cudafe++", "cicc", "ptxas", "fatbinary"):
        raise NotUnderstood(f"nvcc's step {tool}")
    local: dict[str, str] = {}
    words = [argv[0]]
    for before, word in pairwise(argv):
        start, found, _ = word.partition(f"{keep}/")
        role = _ROLE.search(word)
        if found and role:
            name = MODULE_ID if role[1] == "module_id" else word.removeprefix(start)
            count = sum(other.endswith(role[0]) for other in local)
            words.append(start + local.setdefault(name, f"unit{count or ''}{role[0]}"))
        elif before in _NAME_FLAGS and role:
            words.append(f"unit{role[0]}")
        elif before in _SOURCE_FLAGS:
            words.append(label(word))
        elif word.startswith("--ident="):
            words.append(f"--ident={label(word.removeprefix('--ident='))}")
        elif "/" in word or (
            not word.startswith("-") and not word.isdigit() and (cwd / word[:200]).is_file()
        ):
            raise NotUnderstood(f"{tool} is given the file {word}")
        elif word != "--gen_module_id_file":  # nvcc's own id holds the path, and often the time
            words.append(word)
    arch = re.search(r"-arch[ =](\w+)", " ".join(words))
    return RecipeStep(
        tool,
        arch[1] if arch else "",
        tuple(words),
        inputs={own: name for name, own in local.items() if name in made},
        outputs={
            own: name
            for name, own in local.items()
            if name not in made and not own.endswith(_NEVER_READ)
        },
    )
