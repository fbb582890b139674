"""Symbols that a binary needs"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuwheel.checks import symbol_names
from gpuwheel.checks.rule import grouped, rule, some
from gpuwheel.checks.subject import Subject
from gpuwheel.checks.symbols import Undefined, missing_versions, undefined_symbols
from gpuwheel.core.libraries import cuda_libraries, library_stem
from gpuwheel.wheels.archive import installed_path
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.demangle import demangle
from gpuwheel.wheels.python_imports import certainly_imported, module_name

_MODULE_FILE = re.compile(r"\w+\.(abi3|cpython-[\w-]+)\.so", re.ASCII)
_IMPORTABLE_FILE = re.compile(rf"{_MODULE_FILE.pattern}|\w+\.so", re.ASCII)
_MOST_EXPLAINED = 200  # of one file's symbols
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
def undefined_symbol(subject: Subject) -> Iterator[str]:
    """A module cannot load: nothing that it can reach has a symbol that it needs. Linux only."""
    certain = (found for found in undefined_symbols(subject) if found.is_certain)
    yield from _messages(subject, certain)
    yield from grouped(
        (f"needs the symbol version {version}, which {library} lacks", binary.path)
        for binary, version, library in missing_versions(subject)
    )
    if subject.promises.libraries:
        yield from _modules_without_init(subject)


@rule("warning", fix="If nothing loads it first with RTLD_GLOBAL, mend it as for an error.")
def unproven_symbol(subject: Subject) -> Iterator[str]:
    """As above, but the file may be a plug-in, or another package may supply the symbol."""
    if subject.promises.libraries:
        doubtful = (found for found in undefined_symbols(subject) if not found.is_certain)
        yield from _messages(subject, doubtful)


def _messages(subject: Subject, undefined: Iterable[Undefined]) -> Iterator[str]:
    """Yield one message for each file and cause."""
    by_file: dict[Binary, list[str]] = defaultdict(list)
    for found in undefined:
        by_file[found.binary].append(found.symbol)
    for binary, symbols in by_file.items():
        by_cause: dict[str, list[str]] = defaultdict(list)
        symbols.sort(key=lambda symbol: (not symbol_names.is_of_device_link(symbol), symbol))
        for symbol in symbols[:_MOST_EXPLAINED]:
            by_cause[_cause(subject, binary, symbol)].append(demangle(symbol)[:200])
        for cause, names in by_cause.items():
            yield f"{binary.path}: undefined symbol: {some(names)}\n{cause}"


def _cause(subject: Subject, binary: Binary, symbol: str) -> str:
    assert binary.elf is not None
    if symbol_names.is_of_device_link(symbol):
        return _NO_HIP_DEVICE_LINK if symbol.startswith("__hip") else _NO_CUDA_DEVICE_LINK
    for imported in binary.elf.imports:
        if imported.name == symbol and imported.library:
            return f"It was linked to another {imported.library} than the one that it will load"
    if owner := _library_with(subject, symbol):
        return f"{owner} has that, but is not linked"
    if twin := _other_linkage(subject, symbol):
        return f'{demangle(twin)} is defined, but only one of the two is `extern "C"`'
    family = symbol_names.family_of(symbol)
    if family == symbol_names.PYTHON and subject.promises.cell:
        return f"Python {subject.promises.cell.python} does not have that"
    if family in cuda_libraries():
        library = cuda_libraries()[family].files[0]
        if library not in map(library_stem, binary.needed):
            return f"If that is a function of {library}, link with -l{library.removeprefix('lib')}"
    return _NOT_DEFINED


def _library_with(subject: Subject, symbol: str) -> str | None:
    for other in subject.binaries:
        if other.elf and symbol in other.elf.exports:
            return str(other.path)
    if outside := subject.promises.libraries:
        for name in outside.linkable:
            library = outside.find(name)
            if library and symbol in library.exports:
                return f"{name} (-l{library_stem(name).removeprefix('lib')})"
    return None


def _other_linkage(subject: Subject, symbol: str) -> str | None:
    """Return the C function for an undefined C++ one, or the reverse, if the wheel exports it."""
    plain = symbol_names.plain_name(symbol)
    mangled = f"_Z{len(plain)}{plain}"
    for other in subject.binaries:
        exports = other.elf.exports if other.elf else frozenset()
        if plain != symbol and plain in exports:
            return plain
        if plain == symbol and (twins := [name for name in exports if name.startswith(mangled)]):
            return min(twins)
    return None


def _modules_without_init(subject: Subject) -> Iterator[str]:
    """Python looks for an init function that is named after the file."""
    lacking = _files_without_init(subject)
    imported = certainly_imported(subject.wheel, lacking)
    for module, binary in lacking.items():
        if module not in imported and not _looks_like_a_module(subject, binary):
            continue
        cause = "its source file is left out of the build, or the function is hidden"
        if others := _init_functions(binary):
            cause = f"it defines {some(map(demangle, others))}"
        function = f"PyInit_{module.rpartition('.')[2]}"
        yield f"{binary.path}: Python needs the C function {function} to import it, but {cause}"


def _looks_like_a_module(subject: Subject, binary: Binary) -> bool:
    """The suffix is not enough: setuptools gives it to libraries for ctypes and torch.ops too."""
    assert binary.elf is not None
    if subject.wheel.loads_libraries or not _MODULE_FILE.fullmatch(binary.path.name):
        return False
    families = {symbol_names.family_of(symbol.name) for symbol in binary.elf.imports}
    return symbol_names.PYTHON in families or bool(_init_functions(binary))


def _init_functions(binary: Binary) -> list[str]:
    assert binary.elf is not None
    exports = binary.elf.exports
    return sorted(name for name in exports if symbol_names.plain_name(name).startswith("PyInit_"))


def _files_without_init(subject: Subject) -> dict[str, Binary]:
    """Return the files that `import` would find and then fail on, by module name."""
    lacking, sound = {}, set()
    for binary in subject.binaries:
        if binary.elf and _IMPORTABLE_FILE.fullmatch(binary.path.name):
            module = module_name(binary.installed)
            name = module.rpartition(".")[2]
            if {f"PyInit_{name}", f"PyModExport_{name}"} & binary.elf.exports:
                sound.add(module)
            else:
                lacking[module] = binary
    for member in subject.wheel.members:  # a package wins over a file of its name
        path = installed_path(member.info.filename)
        if path.name == "__init__.py":
            sound.add(module_name(path))
    needed = {name for binary in subject.binaries for name in binary.needed}
    return {
        module: binary
        for module, binary in lacking.items()
        if module not in sound and (binary.is_module or binary.path.name not in needed)
    }
