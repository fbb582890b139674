"""Finds the switches among the variables that a project's build scripts and pyproject.toml read."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.imports import Script
from gpuwheel.build.switches.switch import (
    TRUE_WORDS,
    Role,
    Switch,
    meaning_of,
    selects_toolkit,
    words_of,
)
from gpuwheel.sources.project import lookup

_GETTER = re.compile(r"(.*\.)?(getenv|environ\.(get|pop))")
_ENVIRON = re.compile(r"(.*\.)?environ")
_OPPOSITES = {"0": "1", "off": "on", "false": "true", "no": "yes", "n": "y"}
_OPPOSITES |= {on: off for off, on in _OPPOSITES.items()}


@dataclass(frozen=True)
class _Read:
    """One place where a variable is read."""

    name: str
    default: str = ""
    compared_with: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Getter:
    """A function of the project that reads the variable which one of its parameters names."""

    position: int  # A parameter that takes only a keyword comes after the others.
    read: _Read  # This is named after the parameter.


def variable_switches(files: ProjectFiles, toolkit: str) -> Iterator[Switch]:
    """Yield the environment variables that may turn the GPU code on."""
    getters: dict[str, _Getter] = {}
    for script in files.scripts:
        getters.update(_own_getters(script))
    reads = [(files.folder / "pyproject.toml", read) for read in _reads_of_pyproject(files)]
    for script in files.scripts:
        reads += [(script.path, read) for read in _reads_of_script(script, getters)]
    for path, read in reads:
        switch = _as_switch(read, PurePosixPath(Path(os.path.relpath(path, files.top))), toolkit)
        if switch and not _is_beside_the_point(switch, files):
            yield switch


def _is_beside_the_point(switch: Switch, files: ProjectFiles) -> bool:
    if switch.role is Role.EXTENSIONS:
        return not files.gpu_sources
    # A variable such as FORCE_CUDA_EXT is for machines without a GPU, and setup.py sees one.
    setup_py = files.text(files.relative(files.folder / "setup.py"))
    return "FORCE" in words_of(switch.name) and "cuda.is_available" in setup_py


def _as_switch(read: _Read, path: PurePosixPath, toolkit: str) -> Switch | None:
    for value in read.compared_with:
        if selects_toolkit(read.name, value, toolkit):
            return Switch("variable", read.name, value, path, Role.BACKEND, read.default == value)
    meaning = meaning_of(read.name, toolkit)
    booleans = [word for word in (*read.compared_with, read.default) if word.lower() in _OPPOSITES]
    if not meaning or not (booleans or (meaning.has_verb and meaning.role is not Role.DETAIL)):
        return None
    is_true = read.default.lower() in TRUE_WORDS
    if not meaning.is_inverted:
        value = _spelled_like(booleans, is_true=True)
        return Switch("variable", read.name, value, path, meaning.role, is_on=is_true)
    if is_true:
        value = _spelled_like(booleans, is_true=False)
        return Switch("variable", read.name, value, path, meaning.role)
    return None


def _spelled_like(booleans: list[str], *, is_true: bool) -> str:
    """Return true or false as the script spells it, given the words that it uses for either."""
    words = booleans or ["1"]
    for word in words:
        if (word.lower() in TRUE_WORDS) == is_true:
            return word
    opposite = _OPPOSITES[words[0].lower()]
    if words[0].isupper():
        return opposite.upper()
    if words[0].istitle():
        return opposite.title()
    return opposite


def _reads_of_pyproject(files: ProjectFiles) -> Iterator[_Read]:
    """Yield the variables that scikit-build-core's `cmake.define` and `if.env` read."""
    table = lookup(files.pyproject, "tool", "scikit-build")
    defines = lookup(table, "cmake", "define")
    if isinstance(defines, dict):
        for value in defines.values():
            if lookup(value, "env"):
                yield _Read(str(value["env"]), str(value.get("default", "OFF")))
    overrides = lookup(table, "overrides")
    if isinstance(overrides, list):
        for override in overrides:
            variables = lookup(override, "if", "env")
            if isinstance(variables, dict):
                for name, wanted in variables.items():
                    yield _Read(name, compared_with=(str(wanted).strip("^$"),))


def _own_getters(script: Script) -> Iterator[tuple[str, _Getter]]:
    for function in ast.walk(script.tree):
        # A method such as `get` could not be told from that of any dictionary.
        if not isinstance(function, ast.FunctionDef) or hasattr(dict, function.name):
            continue
        arguments = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
        parameters = [each.arg for each in arguments if each.arg not in ("self", "cls")]
        nodes = list(ast.walk(function))
        for node in nodes:
            key = _key_of(node)
            if isinstance(key, ast.Name) and key.id in parameters:
                read = _read_at(node, key.id, 0, nodes)
                yield function.name, _Getter(parameters.index(key.id), read)
                break


def _key_of(node: ast.AST) -> ast.expr | None:
    """Return the expression that names the variable, if `node` itself reads one."""
    match node:
        case ast.Call(ast.Name() | ast.Attribute() as function, [key, *_]):
            if _GETTER.fullmatch(_dotted(function)):
                return key
        case ast.Subscript(table, key, ast.Load()) | ast.Compare(key, [ast.In()], [table]):
            if _ENVIRON.fullmatch(_dotted(table)):
                return key
    return None


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    return ""


def _reads_of_script(script: Script, getters: Mapping[str, _Getter]) -> Iterator[_Read]:
    nodes = list(ast.walk(script.tree))
    for node in nodes:
        match node, _key_of(node):
            case _, ast.Constant(str(name)):
                yield _read_at(node, name, 0, nodes)
            case ast.Call(ast.Name(called) | ast.Attribute(_, called)) as call, _:
                if called in getters:
                    yield from _reads_through(getters[called], call, nodes)


def _reads_through(getter: _Getter, call: ast.Call, nodes: list[ast.AST]) -> Iterator[_Read]:
    keys = call.args[getter.position : getter.position + 1]
    keys += [keyword.value for keyword in call.keywords if keyword.arg == getter.read.name]
    for key in keys:
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            read = _read_at(call, key.value, getter.position, nodes)
            compared_with = read.compared_with or getter.read.compared_with
            yield _Read(read.name, read.default or getter.read.default, compared_with)


def _read_at(node: ast.AST, name: str, position: int, nodes: list[ast.AST]) -> _Read:
    """Describe the read at `node`. In a call, the default comes after the name's `position`."""
    defaults = []
    if isinstance(node, ast.Call):
        for argument in (*node.args[position + 1 :], *node.keywords):
            defaults += [text for text in _constants_in(argument) if text != name]
    return _Read(name, "".join(defaults[:1]), tuple(_compared_with(node, nodes)))


def _compared_with(read: ast.AST, nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the constants with which the value is compared, at once or under a name."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and _without_methods(node.value, read) is read:
            names.update(map(_dotted, node.targets))
    for node in nodes:
        if isinstance(node, ast.Compare):
            left = _without_methods(node.left, read)
            if left is read or _dotted(left) in names - {""}:
                yield from _constants_in(node.comparators[0])


def _without_methods(node: ast.AST, read: ast.AST) -> ast.AST:
    """Return `value` for an expression such as `value.strip().lower()`, stopping at `read`."""
    while node is not read and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
    return node


def _constants_in(node: ast.AST) -> list[str]:
    constants = []
    for child in ast.walk(node):
        if isinstance(child, ast.Constant) and isinstance(child.value, str | int):
            constants.append(str(child.value))
    return constants
