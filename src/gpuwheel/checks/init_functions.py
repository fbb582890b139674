"""Finds extension modules that lack their init function, such as PyInit_foo in foo.so."""

import re
from collections.abc import Iterator

from gpuwheel.checks import symbol_names
from gpuwheel.checks.rule import some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.archive import installed_path
from gpuwheel.wheels.binary import Binary, needed_file_names
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.python_imports import certainly_imported, module_name

_MODULE_FILE = re.compile(r"\w+\.(abi3|cpython-[\w-]+)\.so", re.ASCII)
_IMPORTABLE_FILE = re.compile(rf"{_MODULE_FILE.pattern}|\w+\.so", re.ASCII)


def modules_without_init(checked: WheelUnderCheck) -> Iterator[str]:
    """Yield a message for each module that Python would find and then fail to import."""
    lacking = _files_without_init(checked)
    imported = certainly_imported(checked.wheel, lacking)
    for module, binary in lacking.items():
        if module not in imported and not _looks_like_a_module(checked, binary):
            continue
        cause = "its source file is left out of the build, or the function is hidden"
        others = _init_functions(binary)
        if others:
            cause = f"it defines {some(map(demangle, others))}"
        if _has_lib_prefix(binary):
            cause += '\nTake `lib` off the name of the file. In CMake, set its PREFIX to ""'
        function = f"PyInit_{module.rpartition('.')[2]}"
        yield f"{binary.path}: Python needs the C function {function} to import it, but {cause}"


def _files_without_init(checked: WheelUnderCheck) -> dict[str, Binary]:
    """Return the files that have a module's name but no init function for it, by module name."""
    helpers = _exports_of_helpers(checked)
    lacking = {}
    importable = set()
    for binary in checked.binaries:
        if not binary.elf or not _IMPORTABLE_FILE.fullmatch(binary.path.name):
            continue
        module = module_name(binary.installed)
        name = module.rpartition(".")[2]
        functions = {f"PyInit_{name}", f"PyModExport_{name}"}
        searched = [binary.elf.exports]
        if helpers.keys() & binary.needed:  # dlsym also searches the libraries that the file links.
            searched += helpers.values()
        if any(functions & exports for exports in searched):
            importable.add(module)
        elif binary.path.name not in helpers:
            lacking[module] = binary
    for member in checked.wheel.members:  # Python prefers a package to a file of the same name.
        path = installed_path(member.info.filename)
        if path.name == "__init__.py":
            importable.add(module_name(path))
    return {module: binary for module, binary in lacking.items() if module not in importable}


def _exports_of_helpers(checked: WheelUnderCheck) -> dict[str, frozenset[str]]:
    """Return the exports of each library that another file of the wheel links, by file name."""
    needed = needed_file_names(checked.binaries)
    helpers = {}
    for binary in checked.binaries:
        if binary.elf and binary.path.name in needed:
            helpers[binary.path.name] = binary.elf.exports
    return helpers


def _looks_like_a_module(checked: WheelUnderCheck, binary: Binary) -> bool:
    """Whether the file is meant to be imported.

    Its suffix does not prove that: setuptools also gives it to libraries for ctypes and torch.ops.
    """
    assert binary.elf is not None
    if checked.wheel.loads_libraries:
        return False
    if not _MODULE_FILE.fullmatch(binary.path.name):
        return _has_lib_prefix(binary)
    families = {symbol_names.family_of(symbol.name) for symbol in binary.elf.imports}
    return symbol_names.PYTHON in families or bool(_init_functions(binary))


def _has_lib_prefix(binary: Binary) -> bool:
    """Whether this is the module `name` in a file that is called `libname`."""
    stem = binary.path.name.partition(".")[0]
    return stem.startswith("lib") and f"PyInit_{stem[3:]}" in _init_functions(binary)


def _init_functions(binary: Binary) -> list[str]:
    assert binary.elf is not None
    exports = binary.elf.exports
    return sorted(name for name in exports if symbol_names.plain_name(name).startswith("PyInit_"))
