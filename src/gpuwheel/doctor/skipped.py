"""Tells whether a package leaves its extensions unloaded on purpose, and works without them.

A package that only loads them later is different: it fails then. So is one that hides its failure.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.doctor.diagnosis import Diagnosis
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.trial_import import quoted

_SKIPS = re.compile(r"(?i)\bskip|\bfall(s|ing)? ?back|\bnot loading\b")
_NATIVE_CODE = re.compile(r"(?i)extension|kernel|librar|\.so\b|\bops\b|cuda|c\+\+|pure.python")
# This is an f-string that spells the start of a file's name, and leaves its suffix open.
_NAME_WITH_GAPS = re.compile(r"[\w-]{4,}.*\.\*")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def without_skipped(examined: ExaminedPackage) -> ExaminedPackage | None:
    """Return the package without the files that it skips, or None if it skips none."""
    trial = examined.trial
    if trial.failed:
        return None
    if _its_reasons(examined):
        return replace(examined, files={})
    # Without a GPU here, a package may skip what it would load on the machine that is asked about.
    if examined.environment.is_supposed:
        return None
    words = _words_of_the_import(examined)
    kept = {}
    for path, binary in examined.files.items():
        stem = path.name.partition(".")[0]
        is_mentioned = any(_could_mean(word, path, stem) for word in words)
        if path in trial.opened or not is_mentioned:
            kept[path] = binary
    if len(kept) == len(examined.files):
        return None
    return replace(examined, files=kept)


def as_warning(examined: ExaminedPackage, diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis of a skipped extension, with the package's own words if it has any."""
    if diagnosis.severity == "warning":
        return diagnosis
    lines = [diagnosis.cause, "It skips that extension on purpose, and imports without it"]
    lines += map(quoted, _its_reasons(examined))
    return replace(diagnosis, cause="\n".join(lines), severity="warning")


def unused_gpu_code(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Pass on what a package says when it loads none of its GPU code on a machine with a GPU."""
    trial = examined.trial
    is_unused = examined.unjudged and not trial.failed and not examined.environment.is_supposed
    if is_unused and re.search(r"(?i)\b(cuda|gpu|rocm)", trial.output):
        said = quoted(trial.output)
        cause = f"{examined.package} imports, but loads none of its GPU code\n{said}"
        yield Diagnosis("unused-gpu-code", cause, [], "warning")


def _its_reasons(examined: ExaminedPackage) -> list[str]:
    """Return the printed lines in which the package says that it does without native code."""
    lines = examined.trial.output.splitlines()
    return [line for line in lines if _SKIPS.search(line) and _NATIVE_CODE.search(line)]


def _could_mean(word: str, path: Path, stem: str) -> bool:
    """Whether a module's name, a file's name or a pattern such as _C*.so could mean this file."""
    last = word.rpartition("/")[2]
    is_file_name = last.endswith((".so", ".pyd", ".dll")) or bool(_NAME_WITH_GAPS.fullmatch(last))
    return word.rpartition(".")[2] == stem or (is_file_name and fnmatchcase(path.name, last))


def _words_of_the_import(examined: ExaminedPackage) -> set[str]:
    """Return the strings and the imports of its own modules in the code that its import runs."""
    own = examined.package.top_level
    words: set[str] = set()
    for file in _imported_sources(examined):
        if file.suffix != ".py" or own.isdisjoint((*file.parts[:-1], file.stem)):
            continue
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            for node in _run_on_import(ast.parse(file.read_bytes())):
                words.update(_words_of(node, own))
    return words


def _imported_sources(examined: ExaminedPackage) -> list[Path]:
    """Return the files that the import ran. A combined wheel's loader, which names all, is none."""
    files = list(map(Path, examined.trial.imported))
    combination = examined.combination
    if combination is None:
        return files
    site = examined.package.site
    stored = {site / usual: site / file for usual, file in combination.stored.items()}
    loader = {site / file for file in combination.loader_files}
    return [stored.get(file, file) for file in files if file not in loader]


def _words_of(node: ast.AST, own: set[str]) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        if "." in node.value and " " not in node.value:
            yield node.value
    elif isinstance(node, ast.JoinedStr):
        pattern = ""
        for part in node.values:
            pattern += str(part.value) if isinstance(part, ast.Constant) else "*"
        if re.match(r"\w", pattern.rpartition("/")[2]):  # A bare *.so may be for any other file.
            yield pattern
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name.partition(".")[0] in own)
    elif isinstance(node, ast.ImportFrom):
        module = node.module or ""
        if node.level or module.partition(".")[0] in own:
            yield module
            yield from (alias.name for alias in node.names)


def _run_on_import(module: ast.Module) -> Iterator[ast.AST]:
    """Yield the module's top-level code, and that of its functions which that code calls."""
    uncalled = {node.name: node for node in module.body if isinstance(node, _FUNCTIONS)}
    waiting: list[ast.AST] = list(module.body)
    while waiting:
        node = waiting.pop()
        if isinstance(node, (*_FUNCTIONS, ast.Lambda, ast.ClassDef)):
            continue
        if isinstance(node, ast.If) and re.search("TYPE_CHECKING|__main__", ast.unparse(node.test)):
            continue
        yield node
        waiting += ast.iter_child_nodes(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            called = uncalled.pop(node.func.id, None)
            if called:
                waiting += called.body
