"""Reads the steps of a compile from what `nvcc --dryrun` lists."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from gpuwheel.compiler.drivers import gcc, nvcc
from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.drivers.quoting import split_simple_command
from gpuwheel.compiler.graph.recipe import (
    MODULE_ID,
    STUB,
    Recipe,
    RecipeStep,
    host_recipe,
    host_step,
)
from gpuwheel.compiler.server.call import NotUnderstood, words_of

# The suffix of an intermediate file tells its role.
_ROLE = re.compile(
    r"\.(cpp[14]\.ii|cudafe1\.(cpp|c|gpu|stub\.c)|module_id|ptx|cubin|ltoir|fatbin(\.c)?)$"
)
_NEVER_READ = (".cudafe1.c", ".cudafe1.gpu", ".fatbin")
_SOURCE_FLAGS = ("--orig_src_file_name", "--orig_src_path_name")
_NAME_FLAGS = ("--stub_file_name", "--include_file_name")
_DEVICE_TOOLS = ("cudafe++", "cicc", "ptxas", "fatbinary")
_NEEDED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "NVVMIR_LIBRARY_DIR")
_HOST_CODE = "unit.cudafe1.cpp"


def cuda_recipe(
    listing: str, keep: str, cwd: Path, toolkit: Path, stable_path: Callable[[str], str]
) -> Recipe:
    """Read the output of `nvcc --dryrun --keep --keep-dir KEEP -c`, or raise NotUnderstood."""
    lines, warnings = nvcc.read_listing(listing)
    env, commands = _variables_and_commands(lines)
    if not commands or "-c" not in commands[-1]:
        raise NotUnderstood("nvcc does not end with one host compile")
    *earlier_commands, last_command = commands
    compiler = last_command[0]
    host_compile = _gcc_call(last_command, cwd, "-c")
    if not earlier_commands:  # nvcc was given a .cpp file.
        return replace(host_recipe(compiler, host_compile), messages=warnings)

    passes = {}
    steps = []
    written = {MODULE_ID}
    for argv in earlier_commands:
        if argv[0] == compiler and "-E" in argv:
            preprocessing = replace(_gcc_call(argv, cwd, "-E"), is_for_nvcc=True)
            passes[preprocessing.output] = preprocessing
            written.add(preprocessing.output)
        else:
            step = _device_step(argv, keep, written, cwd, stable_path)
            steps.append(step)
            written.update(step.outputs.values())
    sources = {preprocessing.source for preprocessing in passes.values()}
    if len(sources) != 1 or host_compile.source not in written:
        raise NotUnderstood("nvcc compiles more than one file")
    steps.append(_final_step(compiler, host_compile, written, toolkit))
    return Recipe(sources.pop(), host_compile.output, compiler, passes, steps, env, warnings)


def _final_step(compiler: str, call: GccCompile, written: set[str], toolkit: Path) -> RecipeStep:
    """Return the step that compiles the host code which nvcc has generated.

    That code includes the stubs and the fatbin by name, and otherwise only the toolkit's headers.
    """
    stub = call.source.removesuffix("cpp") + "stub.c"
    fatbins = [name for name in written if name.endswith(".fatbin.c")]
    forces_a_header = any(each.flag in ("-include", "-imacros") for each in call.preprocessor)
    if stub not in written or len(fatbins) != 1 or forces_a_header:
        raise NotUnderstood("the inputs of nvcc's host compile")
    flags = []
    for argument in call.preprocessor:
        if argument.flag in gcc.INCLUDE_FOLDERS and not argument.value.startswith(f"{toolkit}/"):
            continue
        if argument.value.startswith("__CUDA_ARCH_LIST__="):  # All of its uses are expanded.
            continue
        flags.append(argument)
    inputs = {_HOST_CODE: call.source, STUB: stub, "unit.fatbin.c": fatbins[0]}
    return host_step(compiler, [*call.code, *words_of(flags), "-x", "c++", _HOST_CODE], inputs)


def _gcc_call(argv: Sequence[str], cwd: Path, action: str) -> GccCompile:
    call = gcc.as_compile(gcc.parse(argv[1:], cwd), "gcc", action)
    if call.depfile:
        raise NotUnderstood("a dependency file of the host compiler")
    return call


def _variables_and_commands(lines: Sequence[str]) -> tuple[dict[str, str], list[list[str]]]:
    """Return the variables that the steps need, and each command as a list of words."""
    variables: dict[str, str] = {}
    commands = []
    for line in lines:
        setting = re.match(r"(\w+)=(.*)", line)
        if setting:
            variables[setting[1]] = setting[2]
        elif not line.startswith("rm "):
            cicc_folder = variables.get("CICC_PATH")
            expanded = line.replace('"$CICC_PATH/', f'"{cicc_folder}/')
            commands.append(split_simple_command(expanded))
    needed = {name: variables[name] for name in _NEEDED_VARIABLES if name in variables}
    return needed, commands


def _device_step(
    argv: Sequence[str], keep: str, written: set[str], cwd: Path, stable_path: Callable[[str], str]
) -> RecipeStep:
    """Rewrite a command to use local file names. `written` are the files of earlier steps."""
    tool = Path(argv[0]).name
    if tool not in _DEVICE_TOOLS:
        raise NotUnderstood(f"nvcc's step {tool}")
    local_names: dict[str, str] = {}
    words = [argv[0]]
    for previous, word in pairwise(argv):
        role = _ROLE.search(word)
        if role and f"{keep}/" in word:
            flag = word.partition(f"{keep}/")[0]
            name = MODULE_ID if role[1] == "module_id" else word.removeprefix(flag)
            words.append(flag + _local_name(name, role[0], local_names))
        elif role and previous in _NAME_FLAGS:
            words.append(f"unit{role[0]}")
        elif previous in _SOURCE_FLAGS:
            words.append(stable_path(word))
        elif word.startswith("--ident="):
            words.append("--ident=" + stable_path(word.removeprefix("--ident=")))
        elif _names_a_file(word, cwd):
            raise NotUnderstood(f"{tool} is given the file {word}")
        elif word != "--gen_module_id_file":  # nvcc's own id holds the path, and often the time.
            words.append(word)

    inputs, outputs = {}, {}
    for name, local in local_names.items():
        if name in written:
            inputs[local] = name
        elif not local.endswith(_NEVER_READ):
            outputs[local] = name
    arch = re.search(r"-arch[ =](\w+)", " ".join(words))
    return RecipeStep(tool, arch[1] if arch else "", tuple(words), inputs, outputs)


def _local_name(name: str, suffix: str, local_names: dict[str, str]) -> str:
    """Return the local name of a file, such as unit.cubin or unit1.cubin, and remember it."""
    if name not in local_names:
        number = sum(other.endswith(suffix) for other in local_names)
        local_names[name] = f"unit{number}{suffix}" if number else f"unit{suffix}"
    return local_names[name]


def _names_a_file(word: str, cwd: Path) -> bool:
    if "/" in word:
        return True
    if word.startswith("-") or word.isdigit():
        return False
    return (cwd / word[:200]).is_file()  # A much longer name would be an error.
