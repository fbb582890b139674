"""Follows the dynamic loader: where would each library that a wheel needs come from?"""

import posixpath
from dataclasses import dataclass
from typing import Literal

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
    binary: Binary
    library: str
    kind: Literal["missing", "unreachable"]
    text: str
    is_certain: bool  # False where the binary may never be loaded, or something that cannot be seen may supply it


def gaps(checked: WheelUnderCheck) -> list[Gap]:
    search, found = _Search(checked), []
    loaded_by_entries = set()
    for entry in (binary for binary in checked.entries if binary.elf):
        visited, its_gaps = search.load(entry, is_entry=True)
        loaded_by_entries |= visited
        found += its_gaps
    for binary in checked.binaries:
        if binary.elf and binary.path not in loaded_by_entries:
            found += search.load(binary, is_entry=False)[1]
    return found


class _Search:
    def __init__(self, checked: WheelUnderCheck) -> None:
        self._checked = checked
        self._places: dict[str, dict[str, Binary]] = {}
        for binary in checked.binaries:
            self._places.setdefault(binary.path.name, {})[str(binary.installed.parent)] = binary
        self._required = checked.required
        self._has_torch = checked.has_torch

    def load(self, start: Binary, *, is_entry: bool) -> tuple[set[object], list[Gap]]:
        """Breadth first, as the loader goes. A name that is loaded already is not searched for again."""
        queue: list[tuple[Binary, frozenset[str]]] = [(start, frozenset())]
        names, found = {start.path.name}, []
        for binary, inherited in queue:
            assert binary.elf is not None
            own = frozenset(searched_folders(binary.elf.rpath, binary.installed))
            folders, passed_on = (
                (own, inherited) if binary.elf.is_runpath else (own | inherited, own | inherited)
            )
            for name in (name for name in binary.needed if name not in names):
                names.add(name)
                if "/" in name and not name.startswith("$"):  # the loader does not search for it
                    text = f"needs the file {name}, a path of the build machine: that library had no SONAME"
                    found.append(Gap(binary, name, "missing", text, is_entry))
                elif places := self._places.get(posixpath.basename(name)):
                    reached = next(
                        (other for folder, other in places.items() if folder in folders), None
                    )
                    library = reached or next(iter(places.values()))
                    queue += [(library, passed_on)] if library.elf else []
                    if not (
                        reached
                        or name.startswith("$")
                        or is_system_library(name)
                        or is_torch_library(name)
                    ):
                        text = f"no RPATH reaches {library.path}"
                        found.append(
                            Gap(
                                binary,
                                name,
                                "unreachable",
                                text,
                                is_entry and self._nothing_preloads(start),
                            )
                        )
                elif gap := self._outside(binary, name, folders, is_entry=is_entry):
                    found.append(gap)
        return {binary.path for binary, _ in queue}, found

    def _nothing_preloads(self, entry: Binary) -> bool:
        """Another module, imported first, could have loaded it too."""
        return not self._checked.wheel.loads_libraries and self._checked.entries == [entry]

    def _outside(
        self, binary: Binary, name: str, folders: frozenset[str], *, is_entry: bool
    ) -> Gap | None:
        if is_system_library(name) or is_torch_library(name) or is_rocm_library(name):
            return None
        if library := cuda_library_of(name):
            return self._nvidia(binary, name, library, folders, is_entry=is_entry)
        if self._has_torch and name.startswith(("libgomp", "libshm", "libcaffe2")):
            return None
        suppliers, outside = self._checked.possible_suppliers, self._checked.expectations.libraries
        could_supply = name in outside.of_packages(suppliers) if outside else bool(suppliers)
        is_certain = is_entry and not could_supply and not self._checked.wheel.loads_libraries
        return Gap(
            binary,
            name,
            "missing",
            f"needs {name}, which is neither in the wheel nor on every system",
            is_certain,
        )

    def _nvidia(
        self,
        binary: Binary,
        name: str,
        library: CudaLibrary,
        folders: frozenset[str],
        *,
        is_entry: bool,
    ) -> Gap | None:
        if not library.pypi:  # the driver's
            return None
        majors = [binary.cuda_major] if binary.cuda_major else [13, 12, 11]
        preloads = self._checked.wheel.loads_libraries
        others = [t for t in self._checked.torches if t.cuda_major and t.cuda_major not in majors]
        if self._has_torch and library.with_torch and not others:  # importing torch loads it
            return None
        if supplied := [major for major in majors if library.name in self._supplied(major)]:
            if any(f"/{library.site_folder(major)}" in folders for major in supplied):
                return None
            text = f"needs {name}, but no RPATH reaches {library.site_folder(supplied[0])}"
            relies_on_rpath = any(folder.startswith("/nvidia/") for folder in folders)
            return Gap(
                binary, name, "unreachable", text, is_entry and (relies_on_rpath or not preloads)
            )
        if self._has_torch and library.with_torch:
            other = others[0]
            text = f"needs {name}, but the wheel allows torch {other.release}, which brings CUDA {other.cuda_major}"
            return Gap(binary, name, "missing", text, is_entry)
        text = f"needs {name}, but the wheel does not require {library.package(majors[0])}"
        return Gap(
            binary,
            name,
            "missing",
            text,
            is_entry and not (preloads and self._checked.other_requirements),
        )

    def _supplied(self, major: int) -> set[str]:
        """NVIDIA's libraries that the requirements bring, for one CUDA major version."""
        direct = {
            lib.name for lib in cuda_libraries().values() if lib.package(major) in self._required
        }
        for requirement in self._checked.requirements:
            versions = (f"{major}.{minor}.{patch}" for minor in range(10) for patch in range(4))
            if canonicalize_name(requirement.name) == "cuda-toolkit" and any(
                requirement.specifier.filter(versions)
            ):
                direct |= set(cuda_libraries()) & requirement.extras
                direct |= set(cuda_libraries()) if "all" in requirement.extras else set()
        return direct | {brought for name in direct for brought in cuda_libraries()[name].brings}
