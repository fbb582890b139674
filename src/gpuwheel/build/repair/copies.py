"""Finds the copies of a library that were symbolic links before the wheel was packed.

CMake installs libfoo.so.1.2.3 with the links libfoo.so.1 and libfoo.so, and a wheel has no links.
No name can be left out, since code may put it together at run time. But for the loader, a small
library that loads the real one does what a link did. A linker needs the real one.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.files import sha256_of
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.elf import soname_of

_LIBRARY = re.compile(r"(.+\.so)(\.\d+)*")
# With such files in the wheel, other projects link against its libraries.
_FOR_LINKING = (".h", ".hpp", ".cuh", ".cmake", ".pc")


@dataclass(frozen=True)
class Copies:
    """The identical files of one library."""

    whole: Sequence[Path]  # These stay as they are.
    forwarding: Sequence[Path]  # A library that loads the first of `whole` can replace these.


def find_copies(folder: Path, binaries: Sequence[Binary]) -> list[Copies]:
    """Return the libraries that the unpacked wheel has under several names in one folder."""
    same_size = defaultdict(list)
    for binary in binaries:
        match = _LIBRARY.fullmatch(str(binary.path))
        if match and binary.elf and not binary.is_module:
            same_size[match[1], binary.size].append(binary)
    found = []
    for group in same_size.values():
        paths = sorted(folder / binary.path for binary in group)
        if len(paths) > 1 and len(set(map(sha256_of, paths))) == 1:
            has_versions = any(binary.elf and binary.elf.defined_versions for binary in group)
            whole = _needed_whole(folder, paths, has_versions=has_versions)
            found.append(Copies(whole, [path for path in paths if path not in whole]))
    return found


def _needed_whole(folder: Path, paths: Sequence[Path], *, has_versions: bool) -> list[Path]:
    """Return those of `paths`, whose shortest name comes first, that must be the real library."""
    for_linking = [path for path in folder.rglob("*") if path.suffix in _FOR_LINKING]
    names = set()
    # The loader looks for a symbol's version in the very file that is needed.
    if has_versions:
        names.add(soname_of(paths[0]))
    if for_linking or not has_versions:
        names.add(paths[0].name)
    for file in for_linking:
        if file.suffix == ".cmake" and file.is_file():
            text = file.read_text(encoding="utf-8", errors="replace")
            names.update(re.findall(r"/([^/\s\"]+\.so[.\d]*)", text))
    return [path for path in paths if path.name in names] or [paths[0]]
