"""Finds the project's own modules that its build script imports, without running any."""

import ast
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.sources.project import text_of

# A script may import the whole package that it builds. The nearest modules are read first.
_MOST_SCRIPTS = 40


@dataclass(frozen=True)
class Script:
    """One Python file that runs during a build."""

    path: Path
    text: str
    tree: ast.Module


def read_scripts(modules: Sequence[str], folders: Sequence[Path]) -> list[Script]:
    """Return those of `modules` that lie in `folders`, and what they import from there."""
    waiting: deque[Path] = deque()
    for module in modules:
        waiting += _files_of(module, folders)
    scripts: dict[Path, Script] = {}
    while waiting and len(scripts) < _MOST_SCRIPTS:
        path = waiting.popleft()
        if path not in scripts:
            text = text_of(path)
            scripts[path] = Script(path, text, _parse(text))
            waiting += _imported_by(scripts[path], folders)
    return list(scripts.values())


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about the project's escapes.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The build reports this.
        return ast.parse("")


def _imported_by(script: Script, folders: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(script.tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            searched = folders
            if node.level:
                searched = script.path.parents[node.level - 1 : node.level]
            for alias in node.names:
                yield from _files_of(f"{node.module or ''}.{alias.name}", searched)


def _files_of(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that importing `module` runs: those of its packages, and its own."""
    for folder in folders:
        path = folder
        for part in module.strip(".").split("."):
            path = path / part
            for file in (path / "__init__.py", path.with_name(f"{path.name}.py")):
                if file.is_file():
                    yield file
