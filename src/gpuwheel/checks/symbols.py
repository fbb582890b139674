"""Imitates the dynamic loader, to find the symbols that a wheel needs and would not find.

Python, ctypes and torch load a file with RTLD_NOW and RTLD_LOCAL. A symbol must then be in that
file, in a library that it needs however indirectly, or in the process's global scope. That scope
has the interpreter, glibc, and whatever was loaded with RTLD_GLOBAL.

Here a "root" is a file that Python code may load directly, and a "helper" is a library of the wheel
that is loaded only because another file links it.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gpuwheel.checks import symbol_names
from gpuwheel.checks.manylinux import is_system_library
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.libraries import (
    cuda_libraries,
    cuda_library_of,
    is_rocm_library,
    is_torch_library,
    library_stem,
)
from gpuwheel.wheels.binary import Binary, needed_file_names
from gpuwheel.wheels.linkage import Import, Linkage
from gpuwheel.wheels.python_imports import mentions, module_name

_LOADED_BY_EVERY_PYTHON = (
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "libutil.so.1",
)
_LOADED_GLOBALLY_BY_TORCH = "libtorch_global_deps.so"


@dataclass(frozen=True)
class Undefined:
    """A symbol that a binary needs and that the loader may not find."""

    binary: Binary
    symbol: str
    # It is uncertain if the file may never be loaded, or if something that cannot be seen in the
    # wheel may define the symbol.
    is_certain: bool


@dataclass
class _Scope:
    """Everything that the loader searches for the symbols of one root."""

    binaries: list[Binary] = field(default_factory=list)  # These are the wheel's own files.
    exports: list[frozenset[str]] = field(default_factory=list)
    # These libraries cannot be read here, but their symbols can be told by their names.
    families: set[str] = field(default_factory=set)
    has_unread_c_library: bool = False
    has_unknown_library: bool = False

    def may_have(self, symbol: str) -> bool:
        """Whether the scope defines the symbol, or has an unread library that could."""
        if any(symbol in exports for exports in self.exports):
            return True
        if symbol_names.is_of_device_link(symbol):  # These are never shared between packages.
            return False
        if self.has_unknown_library or symbol_names.family_of(symbol) in self.families:
            return True
        return self.has_unread_c_library and not symbol_names.is_foreign_to_c_libraries(symbol)


def undefined_symbols(checked: WheelUnderCheck) -> list[Undefined]:
    """Return the symbols that the loader may not find.

    Outside a build, the libraries that the wheel links cannot be read. Then only the certain ones
    are returned.
    """
    found = list(_Resolver(checked).undefined())
    if checked.expectations.libraries:
        return found
    return [undefined for undefined in found if undefined.is_certain]


def missing_versions(checked: WheelUnderCheck) -> Iterator[tuple[Binary, str, str]]:
    """Yield each binary that needs a missing symbol version, with that version and its library."""
    resolver = _Resolver(checked)
    for binary in resolver.loaded_for_certain():
        assert binary.elf is not None
        for version, name in binary.elf.versions:
            if name not in binary.needed or is_system_library(name):  # Other rules cover these.
                continue
            defined = [library.defined_versions for library in resolver.libraries_named(name)]
            if defined and all(versions and version not in versions for versions in defined):
                yield binary, version, name


def companions_that_may_have(checked: WheelUnderCheck, binary: Binary, symbol: str) -> list[str]:
    """Return the parts of the wheel's own release that the build lacks, if it may bind to them.

    A project may ship its kernels in one package, which loads them with RTLD_GLOBAL, and its
    bindings in another. A wheel with kernels of its own has more likely left a source file out.
    """
    outside = checked.expectations.libraries
    if not outside or checked.has_gpu_code:
        return []
    if symbol in binary.torch_imports or symbol_names.family_of(symbol) == symbol_names.PYTHON:
        return []
    return [name for name in checked.companions if not outside.of_packages([name])]


class _Resolver:
    """Looks up the symbols of one wheel's binaries."""

    def __init__(self, checked: WheelUnderCheck) -> None:
        self._checked = checked
        self._outside = checked.expectations.libraries
        self._is_mentioned: dict[Binary, bool] = {}
        self._binaries: list[Binary] = []
        self._by_name: dict[str, list[Binary]] = defaultdict(list)
        machine = checked.platform.machine
        for binary in checked.binaries:
            if binary.elf and binary.elf.machine == machine:
                self._binaries.append(binary)
                self._by_name[binary.path.name].append(binary)

        needed = needed_file_names(self._binaries)
        self._roots: list[Binary] = []
        for binary in self._binaries:
            if binary.elf and binary.elf.is_program:  # The linker has resolved a program's symbols.
                continue
            # A helper is checked together with the roots that load it.
            if binary.path.name not in needed or _is_importable(binary):
                self._roots.append(binary)

    def libraries_named(self, name: str) -> list[Linkage]:
        """Return the wheel's copies of a library, or else the build's copy, if there is one."""
        own = self._by_name.get(posixpath.basename(name))
        if own:
            return [binary.elf for binary in own if binary.elf]
        if self._outside:
            library = self._outside.find(name)
            if library:
                return [library]
        return []

    def loaded_for_certain(self) -> list[Binary]:
        """Return the roots that the package certainly loads, and their helpers."""
        loaded = []
        for root in self._roots:
            if self._is_loaded(root):
                loaded += self._scope_of(root).binaries
        return list(dict.fromkeys(loaded))

    def undefined(self) -> Iterator[Undefined]:
        """Yield each symbol that a binary cannot find when one of the roots loads it."""
        users: dict[Binary, dict[Binary, _Scope]] = defaultdict(dict)
        for root in self._roots:
            scope = self._scope_of(root)
            for binary in scope.binaries:
                users[binary][root] = scope
        for binary, scopes in users.items():
            for symbol in self._needs(binary):
                lacking = [root for root, scope in scopes.items() if not scope.may_have(symbol)]
                suppliers = scopes.keys() - lacking
                if not lacking or any(map(self._may_be_loaded_first, suppliers)):
                    continue
                is_loaded = any(map(self._is_loaded, lacking))
                undefined = self._judge(binary, symbol, is_loaded=is_loaded)
                if undefined:
                    yield undefined

    def _may_be_loaded_first(self, root: Binary) -> bool:
        """Whether the package may load this root before the others.

        The loader resolves a helper's symbols only once, so it is enough that the first root to
        load the helper defines them.
        """
        if not self._outside or not root.is_module:
            return True
        if root not in self._is_mentioned:
            self._is_mentioned[root] = mentions(self._checked.wheel, module_name(root.installed))
        return self._is_mentioned[root]

    def _is_loaded(self, root: Binary) -> bool:
        """Whether the package loads this file for certain. Any other may be a plug-in."""
        wheel = self._checked.wheel
        if root.is_module or root.uses_torch:
            return True
        if not self._outside:
            return False
        is_named = library_stem(root.path.name).removeprefix("lib") in wheel.named_libraries
        return is_named or (wheel.loads_libraries and not self._checked.entries)

    def _needs(self, binary: Binary) -> list[str]:
        """Return the symbols that the loader must find, and that the linker has not checked."""
        assert binary.elf is not None
        needs = []
        from_other_torch = self._from_other_torch(binary)
        for symbol in binary.elf.imports:
            if symbol.name in from_other_torch:
                continue
            is_required = not symbol.is_weak and symbol.name not in binary.elf.unused_imports
            if is_required and not self._was_seen_by_the_linker(symbol):
                needs.append(symbol.name)
        return needs

    def _from_other_torch(self, binary: Binary) -> set[str]:
        """Return the symbols that must come from a torch which the build does not have.

        A cell whose C++ ABI is not that of its torch is meant for a vendor's torch, in which the
        same functions have other symbols.
        """
        cell = self._checked.expectations.cell
        if cell and cell.torch and not cell.vendor_torch and compat.is_for_vendor_torch(cell):
            return set(binary.torch_cxx_imports)
        return set()

    def _was_seen_by_the_linker(self, symbol: Import) -> bool:
        """Whether the linker found the symbol in the library that will be loaded.

        A symbol has a version only if its library defined it at link time. That proves nothing for
        a library that can be read here, since it may be another copy.
        """
        if not symbol.library:
            return False
        return is_system_library(symbol.library) or not self.libraries_named(symbol.library)

    def _scope_of(self, root: Binary) -> _Scope:
        assert root.elf is not None
        scope = _Scope([root], [root.elf.exports])
        if self._outside and self._outside.interpreter:
            scope.exports.append(self._outside.interpreter)
        else:
            scope.families.add(symbol_names.PYTHON)
        self._load(scope, [*root.needed, *_LOADED_BY_EVERY_PYTHON])
        if self._checked.has_torch and not self._outside:
            scope.has_unknown_library = True
        elif self._checked.has_torch and self.libraries_named(_LOADED_GLOBALLY_BY_TORCH):
            self._load(scope, [_LOADED_GLOBALLY_BY_TORCH])
        elif self._checked.has_torch:
            scope.families |= {name for name, library in cuda_libraries().items() if library.pypi}
        return scope

    def _load(self, scope: _Scope, names: Iterable[str]) -> None:
        """Add these libraries to the scope, and all that they need."""
        # Each name is queued with whether a file of the wheel links it directly.
        queue = [(name, True) for name in names]
        seen = set()
        for name, is_direct in queue:
            if name in seen:
                continue
            seen.add(name)
            own = self._by_name.get(posixpath.basename(name), [])
            scope.binaries += own
            libraries = self.libraries_named(name)
            for library in libraries:
                scope.exports.append(library.exports)
                queue += [(other, bool(own)) for other in library.needed]
            # A file without section headers shows no symbols at all.
            if not any(library.exports or library.imports for library in libraries):
                _add_unread(scope, name, is_direct=is_direct)

    def _judge(self, binary: Binary, symbol: str, *, is_loaded: bool) -> Undefined | None:
        """Decide how certain a fault is, since something else may load the symbol globally."""
        wheel = self._checked.wheel
        owners = [other for other in self._binaries if other.elf and symbol in other.elf.exports]
        if owners and (wheel.loads_globally or not is_loaded):
            return None
        if symbol_names.is_of_device_link(symbol):
            return Undefined(binary, symbol, is_certain=True)
        if wheel.loads_globally and self._may_be_preloaded(symbol):
            return None
        has_doubt = (
            not is_loaded
            or (wheel.loads_globally and self._names_foreign_libraries)
            or (bool(owners) and self._has_native_loader(besides=[binary, *owners]))
            or self._requirement_may_have(symbol)
            or bool(not owners and companions_that_may_have(self._checked, binary, symbol))
        )
        return Undefined(binary, symbol, is_certain=not has_doubt)

    def _may_be_preloaded(self, symbol: str) -> bool:
        """Whether a library that the package's Python code may load with RTLD_GLOBAL has it."""
        if symbol_names.family_of(symbol) not in (None, symbol_names.PYTHON):
            return True
        return self._preloadable.may_have(symbol)

    @cached_property
    def _preloadable(self) -> _Scope:
        """The libraries that the package's Python code could load with RTLD_GLOBAL."""
        scope = _Scope()
        names = [binary.path.name for binary in self._binaries if binary.elf and binary.elf.exports]
        if self._outside:
            named = self._checked.wheel.named_libraries
            for name in self._outside.linkable:
                # torch's libraries need no name, as in CDLL(torch._C.__file__, RTLD_GLOBAL).
                if is_torch_library(name) or library_stem(name).removeprefix("lib") in named:
                    names.append(name)
        self._load(scope, names)
        return scope

    @cached_property
    def _names_foreign_libraries(self) -> bool:
        """Whether the package's Python code may load a library that cannot be read here."""
        if not self._outside:
            return True
        known = [*self._by_name, *self._outside.linkable]
        stems = {library_stem(name).removeprefix("lib") for name in known}
        unknown = self._checked.wheel.named_libraries - stems
        return any(not cuda_library_of(f"lib{name}.so") for name in unknown)

    def _has_native_loader(self, besides: list[Binary]) -> bool:
        """Whether another module may call dlopen with RTLD_GLOBAL."""
        for entry in self._checked.entries:
            # cudart_static calls dlopen too, for the driver.
            has_static_runtime = entry.containers and not any(map(cuda_library_of, entry.needed))
            if entry in besides or has_static_runtime or not entry.elf:
                continue
            if any(symbol.name == "dlopen" for symbol in entry.elf.imports):
                return True
        return False

    def _requirement_may_have(self, symbol: str) -> bool:
        """Whether a required package may define the symbol.

        A package such as TensorFlow loads its libraries globally when it is imported.
        """
        suppliers = self._checked.possible_suppliers
        if not self._outside:
            return bool(suppliers)
        libraries = self._outside.of_packages(suppliers).values()
        return any(symbol in library.exports for library in libraries)


def _is_importable(binary: Binary) -> bool:
    """Whether the file exports the init function that is named after it.

    A helper may export init functions too, but not that one.
    """
    name = binary.path.name.partition(".")[0]
    return binary.elf is not None and f"PyInit_{name}" in binary.elf.exports


def _add_unread(scope: _Scope, name: str, *, is_direct: bool) -> None:
    """Record in the scope what may be assumed about a library that cannot be read here."""
    library = cuda_library_of(name)
    if library:
        scope.families |= {library.name, *library.brings}
    elif is_rocm_library(name):
        scope.families |= {symbol_names.ROCM, "nccl"}
    elif is_system_library(name) or not is_direct:
        scope.has_unread_c_library = True
    else:
        scope.has_unknown_library = True
