"""Tells which package has a module, and which modules of a package to import."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python
from gpuwheel.wheels.binary import LIBRARY_NAME, Binary
from gpuwheel.wheels.installed import NEVER_IMPORTED, InstalledPackage, top_level_of

_ONE_PYTHON = re.compile(r"\.(?:cpython-|cp)3(\d+t?)m?-")


def named_package(packages: Mapping[str, InstalledPackage], name: str) -> InstalledPackage | None:
    """Return the package that is installed under this name, or else the one imported under it."""
    if canonicalize_name(name) in packages:
        return packages[canonicalize_name(name)]
    owners = [package for package in packages.values() if has_module(package, name)]
    if not owners:  # The rest may name a function, unless the start is a namespace, as nvidia is.
        start = PurePosixPath(name.partition(".")[0], "__init__.py")
        for package in packages.values():
            file = package.files.get(start)
            if file and file.is_file() and file.stat().st_size:
                owners.append(package)
    if len(owners) > 1:
        names = ", ".join(sorted(package.name for package in owners))
        raise UsageError(f"several packages have {name}: {names}", "Name one of them.")
    return owners[0] if owners else None


def has_module(package: InstalledPackage, name: str) -> bool:
    """Whether the package has code in the module or folder with this dotted name."""
    if not all(part.isidentifier() for part in name.split(".")):
        return False
    path = name.replace(".", "/")
    for file in map(str, package.files):
        is_code = file.endswith(".py") or LIBRARY_NAME.fullmatch(file)
        if is_code and file.startswith((f"{path}/", f"{path}.")):
            return True
    return False


def suggests(package_name: str, module: str) -> bool:
    """Whether a package's name has that of a module in it, as flashinfer-python and PyYAML do."""
    words = re.escape(canonicalize_name(module))
    return bool(re.search(rf"(^|^py|-){words}($|-)", canonicalize_name(package_name)))


def is_entry(binary: Binary) -> bool:
    """Whether the binary is of a kind that a package certainly loads."""
    return binary.is_module or binary.uses_torch


def names_to_import(package: InstalledPackage, binaries: Iterable[Binary], asked: str) -> list[str]:
    """Return the modules that a user would import, the package's namesake first.

    `asked` is the name by which the user chose the package, if they did.
    """
    binaries = list(binaries)
    entries = list(filter(is_entry, binaries))
    with_binaries = set()
    for binary in entries or binaries:
        is_in_a_folder = len(binary.path.parts) > 1
        if binary.is_module or is_in_a_folder:
            with_binaries.add(top_level_of(binary.path))
    namesake = package.name.replace("-", "_")
    names = []
    for top in sorted(package.top_level):
        if top in with_binaries or (top.lower() == namesake and has_module(package, top)):
            names.append(top)
    names.sort(key=lambda top: top != namesake)
    names += sorted({_outermost_package(package, binary.path) for binary in entries} - {""})
    if has_module(package, asked):
        names.append(asked)
    return list(dict.fromkeys(names)) or _main_modules(package)


def _outermost_package(package: InstalledPackage, file: PurePosixPath) -> str:
    """Return the outermost package around a file. It may be in a namespace, as `cuda.core` is."""
    folders = file.parts[:-1]
    for depth in range(1, len(folders) + 1):
        if not folders[depth - 1].isidentifier():
            break
        if PurePosixPath(*folders[:depth], "__init__.py") in package.files:
            return ".".join(folders[:depth])
    return ""


def _main_modules(package: InstalledPackage) -> list[str]:
    """Return the modules that the package's name suggests, or else its only public one."""
    public = set()
    for file in package.files:
        if file.name == "__init__.py":
            name = _outermost_package(package, file)
        elif file.suffix == ".py" and len(file.parts) == 1:
            name = file.stem
        else:
            continue
        if name[:1].isalpha() and NEVER_IMPORTED.isdisjoint(name.split(".")):
            public.add(name)
    if len(public) == 1:
        return list(public)
    return sorted(name for name in public if suggests(package.name, name))


def python_of(file: PurePosixPath) -> str | None:
    """Return the only Python that imports a module with this file name, such as "3.13t"."""
    match = _ONE_PYTHON.search(file.name)
    return f"3.{match[1]}" if match else None


def without_superseded(
    libraries: Mapping[PurePosixPath, Path], python: Python
) -> dict[PurePosixPath, Path]:
    """Leave out each module for another Python that lies beside the same module for this one."""

    def module(file: PurePosixPath) -> PurePosixPath:
        return file.parent / file.name.partition(".")[0]

    usable = {file for file in libraries if python_of(file) in (None, str(python))}
    modules = set(map(module, usable))
    kept = {}
    for file, path in libraries.items():
        if file in usable or module(file) not in modules:
            kept[file] = path
    return kept
