"""Symbols that a binary needs"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuwheel.checks import symbol_names
from gpuwheel.checks.init_functions import modules_without_init
from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.symbols import (
    Undefined,
    companions_that_may_have,
    missing_versions,
    undefined_symbols,
)
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import cuda_libraries, library_stem
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle

_MOST_EXPLAINED = 200  # The limit counts the symbols of one file.
_NO_CUDA_DEVICE_LINK = (
    "It has relocatable device code (-rdc=true), but the device link is missing. "
    "In CMake, set CUDA_RESOLVE_DEVICE_SYMBOLS; in torch's CUDAExtension, pass dlink=True; "
    "otherwise link the object that `nvcc -dlink` makes"
)
_NO_HIP_DEVICE_LINK = (
    "It has relocatable device code (-fgpu-rdc), but the device link is missing. "
    "Link it with hipcc, and pass -fgpu-rdc and --hip-link there as well"
)
_NOT_DEFINED = (
    "Nothing that it links defines that. A source file or a library may be left out of the build, "
    'a template not instantiated, or `extern "C"` used on one side only'
)


@rule(
    "error",
    fix="Compile or link what is missing. If something else loads it first with RTLD_GLOBAL, "
    "add this rule to `waive` in the settings.",
)
def undefined_symbol(checked: WheelUnderCheck) -> Iterator[str]:
    """A module cannot be loaded, because none of its libraries defines a symbol that it needs.
    Linux only.
    """
    certain = [found for found in undefined_symbols(checked) if found.is_certain]
    yield from _messages(checked, certain)
    faults = []
    for binary, version, library in missing_versions(checked):
        faults.append((f"needs the symbol version {version}, which {library} lacks", binary.path))
    yield from grouped(faults)
    if checked.expectations.libraries:
        yield from modules_without_init(checked)


@rule(
    "warning",
    fix="Compile or link what is missing, unless something else loads it first with RTLD_GLOBAL.",
)
def unproven_symbol(checked: WheelUnderCheck) -> Iterator[str]:
    """A symbol seems to be undefined, but the file that needs it may be an optional plug-in, or
    another package may define the symbol.
    """
    if checked.expectations.libraries:
        doubtful = (found for found in undefined_symbols(checked) if not found.is_certain)
        yield from _messages(checked, doubtful)


def _messages(checked: WheelUnderCheck, undefined: Iterable[Undefined]) -> Iterator[str]:
    """Yield one message for each file and cause."""
    by_file: dict[Binary, list[str]] = defaultdict(list)
    for found in undefined:
        by_file[found.binary].append(found.symbol)
    for binary, symbols in by_file.items():
        by_cause: dict[str, list[str]] = defaultdict(list)
        symbols.sort(key=lambda symbol: (not symbol_names.is_of_device_link(symbol), symbol))
        for symbol in symbols[:_MOST_EXPLAINED]:
            by_cause[_cause(checked, binary, symbol)].append(demangle(symbol)[:200])
        for cause, names in by_cause.items():
            yield f"{binary.path}: undefined symbol: {some(names)}\n{cause}"


def no_device_link(symbol: str) -> str:
    """Explain an undefined symbol that only the device link defines, and how to add that step."""
    return _NO_HIP_DEVICE_LINK if symbol.startswith("__hip") else _NO_CUDA_DEVICE_LINK


def _cause(checked: WheelUnderCheck, binary: Binary, symbol: str) -> str:
    """Return the likeliest reason why this symbol is undefined."""
    assert binary.elf is not None
    if symbol_names.is_of_device_link(symbol):
        return no_device_link(symbol)
    for imported in binary.elf.imports:
        if imported.name == symbol and imported.library:
            return f"It was linked to another {imported.library} than the one that it will load"
    owner = _library_with(checked, symbol)
    if owner:
        return f"{owner} has that, but is not linked"
    counterpart = _other_linkage(checked, symbol)
    if counterpart:
        return f'{demangle(counterpart)} is defined, but only one of the two is `extern "C"`'
    companions = companions_that_may_have(checked, binary, symbol)
    if companions:
        return f"It may come from {' or '.join(companions)}, which the build does not have"
    family = symbol_names.family_of(symbol)
    if family == symbol_names.PYTHON and checked.expectations.cell:
        return f"Python {checked.expectations.cell.python} does not have that"
    if family in cuda_libraries():
        library = cuda_libraries()[family].files[0]
        if library not in map(library_stem, binary.needed):
            return f"If that is a function of {library}, link with -l{library.removeprefix('lib')}"
    return _NOT_DEFINED


def _library_with(checked: WheelUnderCheck, symbol: str) -> str | None:
    """Return the name of a library that defines the symbol, in the wheel or in the build."""
    for other in checked.binaries:
        if other.elf and symbol in other.elf.exports:
            return str(other.path)
    outside = checked.expectations.libraries
    if outside:
        for name in outside.linkable:
            library = outside.find(name)
            if library and symbol in library.exports:
                return f"{name} (-l{library_stem(name).removeprefix('lib')})"
    return None


def _other_linkage(checked: WheelUnderCheck, symbol: str) -> str | None:
    """Return the C function for an undefined C++ one, or the reverse, if the wheel exports it."""
    plain = symbol_names.plain_name(symbol)
    mangled = f"_Z{len(plain)}{plain}"
    for other in checked.binaries:
        if not other.elf:
            continue
        if plain == symbol:
            overloads = [name for name in other.elf.exports if name.startswith(mangled)]
            if overloads:
                return min(overloads)
        elif plain in other.elf.exports:
            return plain
    return None
