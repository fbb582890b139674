"""Imitates the dynamic loader, to find the libraries that a wheel needs and would not find."""

import posixpath
from dataclasses import dataclass
from itertools import product
from pathlib import PurePosixPath
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.checks.manylinux import is_system_library
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.libraries import (
    CudaLibrary,
    cuda_libraries,
    cuda_library_of,
    is_rocm_library,
    is_torch_library,
)
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.linkage import searched_folders


@dataclass(frozen=True)
class Gap:
    """A library that a binary needs and that the loader may not find."""

    binary: Binary
    library: str
    kind: Literal["missing", "unreachable"]  # An unreachable one is installed, but on no RPATH.
    text: str
    # A gap is uncertain if the binary may never be loaded, or if something that cannot be seen in
    # the wheel may supply the library.
    is_certain: bool


def gaps(checked: WheelUnderCheck) -> list[Gap]:
    """Return the gaps of the wheel's entries, and then those of the files that no entry loads."""
    search = _Search(checked)
    found = []
    loaded_by_entries = set()
    for entry in checked.entries:
        if entry.elf:
            loaded, its_gaps = search.load(entry, is_entry=True)
            loaded_by_entries |= loaded
            found += its_gaps
    for binary in checked.binaries:
        if binary.elf and binary.path not in loaded_by_entries:
            _, its_gaps = search.load(binary, is_entry=False)
            found += its_gaps
    return found


class _Search:
    """The loader's search for libraries, after one wheel and its requirements are installed."""

    def __init__(self, checked: WheelUnderCheck) -> None:
        self._checked = checked
        # The wheel's binaries are kept by file name, and then by the folder they are installed in.
        self._bundled: dict[str, dict[str, Binary]] = {}
        for binary in checked.binaries:
            copies = self._bundled.setdefault(binary.path.name, {})
            copies[str(binary.installed.parent)] = binary

    def load(self, start: Binary, *, is_entry: bool) -> tuple[set[PurePosixPath], list[Gap]]:
        """Return the files of the wheel that loading `start` loads, and the gaps on the way.

        Like the loader, this goes breadth first, and never searches for the same name twice.
        """
        queue: list[tuple[Binary, frozenset[str]]] = [(start, frozenset())]
        seen = {start.path.name}
        found = []
        for binary, inherited in queue:
            folders, passed_on = _search_folders(binary, inherited)
            for name in binary.needed:
                if name in seen:
                    continue
                seen.add(name)
                copies = self._bundled.get(posixpath.basename(name))
                if "/" in name and not name.startswith("$"):  # The loader opens a path as it is.
                    text = (
                        f"needs the file {name}, a path of the build machine: "
                        "that library had no SONAME"
                    )
                    found.append(Gap(binary, name, "missing", text, is_entry))
                elif copies:
                    library, is_reached = _choose_copy(copies, folders)
                    if library.elf:
                        queue.append((library, passed_on))
                    if not is_reached and _needs_an_rpath(name):
                        text = f"no RPATH reaches {library.path}"
                        is_certain = is_entry and self._nothing_preloads(start)
                        found.append(Gap(binary, name, "unreachable", text, is_certain))
                elif gap := self._outside_gap(binary, name, folders, is_entry=is_entry):
                    found.append(gap)
        return {binary.path for binary, _ in queue}, found

    def _nothing_preloads(self, entry: Binary) -> bool:
        """Whether neither Python code nor another module can load a library before `entry` does."""
        return not self._checked.wheel.loads_libraries and self._checked.entries == [entry]

    def _outside_gap(
        self, binary: Binary, name: str, folders: frozenset[str], *, is_entry: bool
    ) -> Gap | None:
        """Return the gap, if there is one, for a library that is not in the wheel."""
        checked = self._checked
        if is_system_library(name) or is_torch_library(name) or is_rocm_library(name):
            return None
        library = cuda_library_of(name)
        if library:
            return self._nvidia_gap(binary, name, library, folders, is_entry=is_entry)
        if checked.has_torch and name.startswith(("libgomp", "libshm", "libcaffe2")):
            return None
        outside = checked.expectations.libraries
        if outside:
            may_be_supplied = name in outside.of_packages(checked.possible_suppliers)
        else:
            may_be_supplied = bool(checked.possible_suppliers)
        is_certain = is_entry and not may_be_supplied and not checked.wheel.loads_libraries
        text = f"needs {name}, which is neither in the wheel nor on every system"
        return Gap(binary, name, "missing", text, is_certain)

    def _nvidia_gap(
        self,
        binary: Binary,
        name: str,
        library: CudaLibrary,
        folders: frozenset[str],
        *,
        is_entry: bool,
    ) -> Gap | None:
        """Return the gap, if there is one, for a library of NVIDIA's that is not in the wheel."""
        checked = self._checked
        if not library.pypi:  # It comes with the driver.
            return None
        majors = [binary.cuda_major] if binary.cuda_major else [13, 12, 11]
        preloads = checked.wheel.loads_libraries
        comes_with_torch = checked.has_torch and library.with_torch
        other_torches = []
        for torch in checked.torches:
            if torch.cuda_major and torch.cuda_major not in majors:
                other_torches.append(torch)
        if comes_with_torch and not other_torches:  # Importing torch loads it.
            return None

        supplied = [major for major in majors if library.name in self._supplied(major)]
        if supplied:
            if any(f"/{library.site_folder(major)}" in folders for major in supplied):
                return None
            text = f"needs {name}, but no RPATH reaches {library.site_folder(supplied[0])}"
            relies_on_rpath = any(folder.startswith("/nvidia/") for folder in folders)
            is_certain = is_entry and (relies_on_rpath or not preloads)
            return Gap(binary, name, "unreachable", text, is_certain)
        if comes_with_torch:
            torch = other_torches[0]
            text = (
                f"needs {name}, but the wheel allows torch {torch.release}, "
                f"which brings CUDA {torch.cuda_major}"
            )
            return Gap(binary, name, "missing", text, is_entry)
        text = f"needs {name}, but the wheel does not require {library.package(majors[0])}"
        is_certain = is_entry and not (preloads and checked.other_requirements)
        return Gap(binary, name, "missing", text, is_certain)

    def _supplied(self, major: int) -> set[str]:
        """Return the libraries of one CUDA major version that the wheel's requirements install."""
        libraries = cuda_libraries()
        direct = set()
        for library in libraries.values():
            if library.package(major) in self._checked.required:
                direct.add(library.name)
        for requirement in self._checked.requirements:
            if not _is_cuda_toolkit(requirement, major):
                continue
            if "all" in requirement.extras:
                direct |= set(libraries)
            else:
                direct |= set(libraries) & requirement.extras
        supplied = set(direct)
        for name in direct:
            supplied.update(libraries[name].brings)
        return supplied


def _search_folders(
    binary: Binary, inherited: frozenset[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the folders that the loader searches for `binary`, and those its libraries inherit."""
    assert binary.elf is not None
    own = frozenset(searched_folders(binary.elf.rpath, binary.installed))
    if binary.elf.is_runpath:
        return own, inherited
    return own | inherited, own | inherited


def _choose_copy(copies: dict[str, Binary], folders: frozenset[str]) -> tuple[Binary, bool]:
    """Return the copy in one of `folders`, or else the first, and whether it is in one of them."""
    for folder, library in copies.items():
        if folder in folders:
            return library, True
    return next(iter(copies.values())), False


def _needs_an_rpath(name: str) -> bool:
    """Whether an RPATH is the only way for the loader to find a bundled library of this name."""
    return not (name.startswith("$") or is_system_library(name) or is_torch_library(name))


def _is_cuda_toolkit(requirement: Requirement, major: int) -> bool:
    """Whether this requires the package cuda-toolkit, and allows this major version of it."""
    if canonicalize_name(requirement.name) != "cuda-toolkit":
        return False
    versions = [f"{major}.{minor}.{patch}" for minor, patch in product(range(10), range(4))]
    return any(requirement.specifier.filter(versions))
