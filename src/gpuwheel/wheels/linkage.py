"""What a program or shared library asks of the dynamic loader, and offers to it."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from gpuwheel.core.versions import Release

# PE cuts these to eight characters.
GPU_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".hip_fatbin", ".hipFatBinSegment")


@dataclass(frozen=True, slots=True)
class Import:
    name: str
    version: str = ""
    library: str = ""  # in ELF, known only for a versioned symbol
    is_weak: bool = False


@dataclass(frozen=True)
class Linkage:
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    imports: tuple[Import, ...] = ()
    exports: frozenset[str] = frozenset()
    format: Literal["elf", "pe"] = "elf"
    machine: str = "x86_64"
    is_runpath: bool = False  # unlike an RPATH, it does not serve the libraries that this one loads
    versions: tuple[
        tuple[str, str], ...
    ] = ()  # each symbol version that it needs, and from which library
    gpu_sections: Mapping[str, range] = field(default_factory=dict)  # by their names in ELF
    executable_stack: bool = False
    misaligned_segments: int = 0
    x86_level: int = 1
    is_program: bool = False
    defined_versions: frozenset[str] = frozenset()
    unused_imports: frozenset[str] = frozenset()  # in no relocation, so the loader ignores them
    constants: range = range(0)  # where its string literals are in the file, if that is known

    def newest(self, family: str) -> Release | None:
        """The newest symbol version of GLIBC, GLIBCXX or the like that it needs."""
        matches = (
            re.fullmatch(rf"{family}_([0-9]{{1,4}}(?:\.[0-9]{{1,4}})*)", name)
            for name, _ in self.versions
        )
        return max((Release.parse(match[1]) for match in matches if match), default=None)


def is_relative(rpath_entry: str) -> bool:
    return rpath_entry.startswith(("$ORIGIN", "${ORIGIN}"))


def searched_folders(rpath: Iterable[str], installed: PurePosixPath) -> set[str]:
    """The folders in site-packages that the relative entries lead to, for a binary at that place."""
    here = (
        "/outside" * 8 + "/site" + str(installed.parent)
    )  # so that too many ".." lead somewhere else
    folders = (
        posixpath.normpath(here + re.sub(r"^\$\{?ORIGIN\}?", "", entry))
        for entry in filter(is_relative, rpath)
    )
    return {folder.removeprefix("/outside" * 8 + "/site") or "/" for folder in folders}
