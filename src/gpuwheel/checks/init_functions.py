"""Finds the modules that lack the init function which Python names after the file."""

import posixpath
import re
from collections.abc import Iterator

from gpuwheel.checks import symbol_names
from gpuwheel.checks.rule import some
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.wheels.archive import installed_path
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.python_imports import certainly_imported, module_name

_MODULE_FILE = re.compile(r"\w+\.(abi3|cpython-[\w-]+)\.so", re.ASCII)
_IMPORTABLE_FILE = re.compile(rf"{_MODULE_FILE.pattern}|\w+\.so", re.ASCII)


def modules_without_init(checked: WheelUnderCheck) -> Iterator[str]:
    lacking = _files_without_init(checked)
    imported = certainly_imported(checked.wheel, lacking)
    for module, binary in lacking.items():
        if module not in imported and not _looks_like_a_module(checked, binary):
            continue
        cause = "its source file is left out of the build, or the function is hidden"
        if others := _init_functions(binary):
            cause = f"it defines {some(map(demangle, others))}"
        if _has_lib_prefix(binary):
            cause += '\nTake `lib` off the name of the file. In CMake, set its PREFIX to ""'
        function = f"PyInit_{module.rpartition('.')[2]}"
        yield f"{binary.path}: Python needs the C function {function} to import it, but {cause}"


def _files_without_init(checked: WheelUnderCheck) -> dict[str, Binary]:
    """Return the files that `import` would find and then fail on, by module name."""
    needed = {posixpath.basename(name) for binary in checked.binaries for name in binary.needed}
    exported = {binary.path.name: binary.elf.exports for binary in checked.binaries if binary.elf}
    helpers = {name: exports for name, exports in exported.items() if name in needed}
    lacking, sound = {}, set()
    for binary in checked.binaries:
        if not binary.elf or not _IMPORTABLE_FILE.fullmatch(binary.path.name):
            continue
        module = module_name(binary.installed)
        name = module.rpartition(".")[2]
        functions = {f"PyInit_{name}", f"PyModExport_{name}"}
        searched = [binary.elf.exports]
        if helpers.keys() & binary.needed:  # dlsym also searches what the file links
            searched += helpers.values()
        if any(functions & exports for exports in searched):
            sound.add(module)
        elif binary.path.name not in helpers:
            lacking[module] = binary
    for member in checked.wheel.members:  # a package wins over a file of its name
        path = installed_path(member.info.filename)
        if path.name == "__init__.py":
            sound.add(module_name(path))
    return {module: binary for module, binary in lacking.items() if module not in sound}


def _looks_like_a_module(checked: WheelUnderCheck, binary: Binary) -> bool:
    """The suffix is not enough: setuptools gives it to libraries for ctypes and torch.ops too."""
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
