"""Finds out which modules a wheel's Python code imports, without running it."""

import ast
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from gpuwheel.wheels.archive import installed_path
from gpuwheel.wheels.wheel import Wheel

_LARGEST_SOURCE = 1 << 20


def module_name(installed: PurePosixPath) -> str:
    """Return the dotted name under which Python would import this file."""
    parts = [*installed.parent.parts[1:], installed.name.partition(".")[0]]
    return ".".join(parts).removesuffix(".__init__")


def certainly_imported(wheel: Wheel, modules: Collection[str]) -> set[str]:
    """Return those of `modules` that some file imports outside any function, `if` or `try`."""
    if not modules:
        return set()
    imported: set[str] = set()
    # `from package import name` imports a module only if the package has no such attribute.
    taken: set[str] = set()
    attributes: set[str] = set()
    for path, tree in _trees(wheel, modules):
        package = ".".join(path.parent.parts[1:])
        for statement in tree.body:
            if isinstance(statement, ast.Import):
                imported.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                origin = _origin(statement, package)
                imported.add(origin)
                taken.update(f"{origin}.{alias.name}" for alias in statement.names)
        if path.name == "__init__.py":
            attributes.update(f"{package}.{name}" for name in _bound_names(tree, package))
    for name in taken:
        has_star_import = f"{name.rpartition('.')[0]}.*" in attributes
        if name not in attributes and not has_star_import:
            imported.add(name)
    return imported & set(modules)


def mentions(wheel: Wheel, module: str) -> bool:
    """Whether any Python file has the last part of the module's name, and so may import it."""
    word = re.compile(rf"\b{re.escape(module.rpartition('.')[2])}\b".encode())
    return any(word.search(source) for _, source in _sources(wheel))


def _sources(wheel: Wheel) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Yield each Python file of the wheel, with the path that it is installed at."""
    with zipfile.ZipFile(wheel.path) as archive:
        for member in wheel.members:
            path = installed_path(member.info.filename)
            if path.suffix == ".py" and member.info.file_size <= _LARGEST_SOURCE:
                yield path, archive.read(member.info)


def _trees(wheel: Wheel, modules: Collection[str]) -> Iterator[tuple[PurePosixPath, ast.Module]]:
    """Parse each __init__.py, and each other Python file that mentions one of `modules`."""
    last_names = {module.rpartition(".")[2].encode() for module in modules}
    for path, source in _sources(wheel):
        if path.name == "__init__.py" or any(name in source for name in last_names):
            with suppress(SyntaxError, ValueError, RecursionError):  # It may need a newer Python.
                yield path, ast.parse(source)


def _origin(statement: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module after `from`, for a statement in `package`."""
    parts = []
    if statement.level:
        parents = package.split(".")
        parts = parents[: len(parents) - statement.level + 1]
    if statement.module:
        parts.append(statement.module)
    return ".".join(parts)


def _bound_names(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the names that a package's __init__.py gives to anything but its submodules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.ImportFrom) and _origin(node, package) != package:
            yield from (alias.asname or alias.name for alias in node.names)
