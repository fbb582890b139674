"""Refuses the files that the loader could not choose, and names those that it may not."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuwheel.checks.rule import some
from gpuwheel.combine.entries import LOADS_BY_PATH, module_path
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.combine.storage import Copy, Storage

_MAKE_SAME = "Make it the same in every build, or publish the labelled wheels to an index."
_LISTS_A_FOLDER = re.compile(rb"\b(?:[ir]?glob|listdir|iterdir|scandir|walk)\(")
_LISTS_MODULES = re.compile(rb"\b(?:iter_modules|walk_packages)\(")
# These load a library from native code, which the loader cannot redirect.
_LOADS_NATIVELY = re.compile(rb"\bffi\w*\.dlopen\(|\b(?:tvm_ffi|runtime)\.load_module\(")


def require_choosable(storage: Storage, folders: Mapping[str, Path]) -> None:
    """Raise for the first file that cannot be chosen. `folders` has each build unpacked."""
    for copy in storage.copies:
        reason = _why_not_choosable(storage, copy)
        if reason:
            raise CannotCombine(f"{copy.path} depends on the build, but {reason}", _MAKE_SAME)

    for build, folder in folders.items():
        _require_modules_visible(storage, build)
        for path, source in _python_files(folder):
            _require_redirected(storage, path, source)
            _require_no_listing(storage, build, path, source)


def _require_redirected(storage: Storage, path: str, source: bytes) -> None:
    """Raise if Python code may give a placeholder to a loader that cannot be redirected."""
    if not _LOADS_NATIVELY.search(source):
        return
    libraries = []
    for copy in storage.copies:
        binary = storage.file_of(copy).binary
        if binary and binary.linkage and not binary.is_module and not _is_bundled(copy.path):
            libraries.append(copy.path)
    if libraries:
        raise CannotCombine(
            f"{path} loads a library from native code, which would find the placeholder "
            f"of {some(libraries)}",
            "Load it with ctypes, or publish the labelled wheels to an index.",
        )


def _require_no_listing(storage: Storage, build: str, path: str, source: bytes) -> None:
    """Raise if Python code may list the placeholder of a file that this build does not have."""
    lists_libraries = LOADS_BY_PATH.search(source) and _LISTS_A_FOLDER.search(source)
    lists_modules = _LISTS_MODULES.search(source)
    listed = []
    for copy in storage.copies:
        if copy.path in storage.trees[build] or _is_bundled(copy.path):
            continue
        is_library = storage.file_of(copy).is_library
        if (lists_libraries and is_library) or (lists_modules and module_path(copy.path)):
            listed.append(copy.path)
    if listed:
        raise CannotCombine(
            f"{path} lists a folder to find what to load, so it would find the placeholder of "
            f"{some(listed)}, which the build {build} does not have",
            "Give every build the same file names, or leave that build out.",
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


def file_warnings(storage: Storage, shims: Mapping[str, str]) -> Iterator[str]:
    """Yield the ways in which the package may miss its files, which only a test can rule out."""
    data = data_files(storage)
    if data:
        yield (
            "these files depend on the build, and only Python's `open` finds the chosen one, "
            f"so native code and other programs read a placeholder: {some(data)}"
        )
    nested = [path for path in shims.values() if "/" in module_path(path).removesuffix("/__init__")]
    if nested:
        yield (
            f"no __init__.py runs before {some(nested)}, so it can be imported by its name, but "
            "another package that loads it by its path finds a placeholder"
        )
    searching = [copy.path for copy in storage.copies if _may_look_beside_itself(storage, copy)]
    if searching:
        yield (
            f"{some(searching)} asks where it lies, and is now in another folder than the "
            "package's data files"
        )


def _may_look_beside_itself(storage: Storage, copy: Copy) -> bool:
    binary = storage.file_of(copy).binary
    if not (binary and binary.elf and any(each.name == "dladdr" for each in binary.elf.imports)):
        return False
    package = copy.path.partition("/")[0]
    for path, file in storage.trees[copy.builds[0]].items():
        is_data = not file.is_library and not path.endswith((".py", "/py.typed"))
        if is_data and path.startswith(f"{package}/"):
            return True
    return False
