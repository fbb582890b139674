"""What a program or shared library asks of the dynamic loader, and offers to it."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from gpuwheel.core.versions import Release

# These are the sections' names in ELF. PE cuts them to eight characters.
GPU_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".hip_fatbin", ".hipFatBinSegment")
# site-packages gets made-up parents, so that too many ".." lead out of it, not to its root.
_SITE = "/outside" * 8 + "/site"


@dataclass(frozen=True, slots=True)
class Import:
    """A symbol that a binary takes from a library."""

    name: str
    version: str = ""
    library: str = ""  # In ELF, this is known only for a symbol with a version.
    is_weak: bool = False


@dataclass(frozen=True)
class Linkage:
    """The libraries and symbols of one ELF or PE file, and what else decides whether it loads."""

    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    imports: tuple[Import, ...] = ()
    exports: frozenset[str] = frozenset()
    format: Literal["elf", "pe"] = "elf"
    machine: str = "x86_64"
    is_runpath: bool = False  # Unlike an RPATH, a RUNPATH is not inherited by its libraries.
    # These are the symbol versions that it needs, each with the library that should define it.
    versions: tuple[tuple[str, str], ...] = ()
    gpu_sections: Mapping[str, range] = field(default_factory=dict)  # The keys are GPU_SECTIONS.
    executable_stack: bool = False
    misaligned_segments: int = 0
    x86_level: int = 1
    is_program: bool = False
    defined_versions: frozenset[str] = frozenset()
    # No relocation refers to these imports, so the loader ignores them.
    unused_imports: frozenset[str] = frozenset()
    constants: range = range(0)  # Its string literals are at these offsets, if that is known.

    def newest(self, family: str) -> Release | None:
        """Return the newest symbol version that it needs of a family such as GLIBC or GLIBCXX."""
        pattern = re.compile(rf"{family}_([0-9]{{1,4}}(?:\.[0-9]{{1,4}})*)")
        versions = []
        for name, _ in self.versions:
            match = pattern.fullmatch(name)
            if match:
                versions.append(Release.parse(match[1]))
        return max(versions, default=None)


def is_relative(rpath_entry: str) -> bool:
    """Whether an RPATH entry is relative to the folder of its own binary."""
    return rpath_entry.startswith(("$ORIGIN", "${ORIGIN}"))


def searched_folders(rpath: Iterable[str], installed: PurePosixPath) -> set[str]:
    """Return the folders that the relative RPATH entries of the binary at `installed` lead to.

    As in `installed`, site-packages is the root of these paths.
    """
    folders = set()
    for folder in relative_folders(rpath, str(installed.parent)):
        folders.add(posixpath.normpath(f"{_SITE}/{folder}").removeprefix(_SITE) or "/")
    return folders


def relative_folders(rpath: Iterable[str], origin: str) -> list[str]:
    """Return where the relative RPATH entries of a binary in the folder `origin` lead, in order.

    All these folders are relative to site-packages, which is ".".
    """
    folders = []
    for entry in filter(is_relative, rpath):
        after_origin = re.sub(r"^\$\{?ORIGIN\}?", "", entry)
        folders.append(posixpath.normpath(f"./{origin}{after_origin}"))
    return folders


def origin_entry(folder: str, origin: str) -> str:
    """Return the RPATH entry that leads from `origin` to `folder`, as `relative_folders` has it."""
    relative = posixpath.relpath(f"{_SITE}/{folder}", f"{_SITE}/{origin}")
    return f"$ORIGIN/{relative}".removesuffix("/.")
