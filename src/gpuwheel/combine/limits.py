"""Refuses the files that the loader could not choose, and names those that it may not."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuwheel.checks.rule import some
from gpuwheel.combine.entries import module_path
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.combine.storage import Copy, Storage

_MAKE_SAME = "Make it the same in every build, or publish the labelled wheels to an index."
_LOADS = re.compile(rb"CDLL|PyDLL|LoadLibrary|load_library|ExtensionFileLoader")
_LISTS_A_FOLDER = re.compile(rb"\b(?:[ir]?glob|listdir|iterdir|scandir|walk)\(")
# These load a library from native code, which the loader cannot redirect.
_LOADS_NATIVELY = re.compile(rb"\bffi\w*\.dlopen\(|\b(?:tvm_ffi|runtime)\.load_module\(")


def require_choosable(storage: Storage, folders: Mapping[str, Path]) -> None:
    """Raise for the first file that cannot be chosen. `folders` has each build unpacked."""
    for copy in storage.copies:
        reason = _why_not_choosable(storage, copy)
        if reason:
            raise CannotCombine(f"{copy.path} depends on the build, but {reason}", _MAKE_SAME)

    libraries = [copy for copy in storage.copies if storage.file_of(copy).is_library]
    for build, folder in folders.items():
        _require_modules_visible(storage, build)
        absent = [copy.path for copy in libraries if copy.path not in storage.trees[build]]
        for path, source in _python_files(folder):
            if libraries and _LOADS_NATIVELY.search(source):
                raise CannotCombine(
                    f"{path} loads a library from native code, which would find the placeholder "
                    f"of {some(copy.path for copy in libraries)}",
                    "Load it with ctypes, or publish the labelled wheels to an index.",
                )
            listed = [each for each in absent if not _is_bundled(each)]
            if listed and _LOADS.search(source) and _LISTS_A_FOLDER.search(source):
                raise CannotCombine(
                    f"{path} lists a folder to find its libraries, so it would find the "
                    f"placeholder of {some(listed)}, which the build {build} does not have",
                    "Give the library one name in every build, or leave that build out.",
                )


def _require_modules_visible(storage: Storage, build: str) -> None:
    """Raise if another build's placeholder could hide one of this build's modules."""
    tree = storage.trees[build]
    modules = {module_path(path): path for path in tree}
    for path in storage.paths:
        if path not in tree and module_path(path) and module_path(path) in modules:
            raise CannotCombine(
                f"one module is {modules[module_path(path)]} in the build {build}, "
                f"and {path} in another",
                "Give it one file name in every build.",
            )


def _why_not_choosable(storage: Storage, copy: Copy) -> str | None:
    top, _, rest = copy.path.partition("/")
    file = storage.file_of(copy)
    linkage = file.binary.linkage if file.binary else None
    if top.endswith(".data"):
        return f"it is installed among the environment's {rest.partition('/')[0]}"
    if copy.path.endswith((".pth", ".pyc")):
        return "Python reads it before a build is chosen"
    if file.is_executable and not linkage and not _is_plain_code(copy.path):
        return "it may be run as a program, and then no build is chosen"
    if linkage and (linkage.is_program or copy.path.endswith(".exe")):
        return "it is a program, and no build is chosen when it is run"
    if linkage and linkage.format == "pe":
        for build in copy.builds:
            if storage.needed(build, copy.path):
                return "on Windows it could not find the wheel's other DLLs from another folder"
    return None


def _is_plain_code(path: str) -> bool:
    """Whether a file is no program, even if it is marked as executable."""
    return posixpath.splitext(path)[1] not in ("", ".sh")


def _is_bundled(path: str) -> bool:
    """Whether auditwheel has added the library, so that the project does not look for it."""
    return path.partition("/")[0].endswith(".libs")


def _python_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.rglob("*.py")):
        yield path.relative_to(folder).as_posix(), path.read_bytes()


def data_files(storage: Storage) -> list[str]:
    """Return the files that depend on the build, and are neither libraries nor Python code."""
    paths = []
    for copy in storage.copies:
        if not storage.file_of(copy).is_library and not copy.path.endswith(".py"):
            paths.append(copy.path)
    return list(dict.fromkeys(paths))
