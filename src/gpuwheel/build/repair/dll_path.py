"""Lets a wheel for Windows find the DLLs of the NVIDIA packages that it requires.

On Linux, an RPATH does this job. On Windows, the wheel gets a module that adds the folders.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.python_source import with_first_statement

_MODULE = '''\
"""Written by gpuwheel. Windows does not look for DLLs in NVIDIA's packages by itself."""

import os
import sys

for site in sys.path:
    for package in {folders!r}:
        for part in ("bin", "bin/x86_64"):
            folder = os.path.abspath(os.path.join(site, package, part))
            if os.path.isdir(folder):
                os.add_dll_directory(folder)
'''


def nvidia_folders(needed: Iterable[str], cuda_major: int) -> list[str]:
    """Return the folders below site-packages that have the `needed` DLLs, and what those need."""
    libraries = []
    for dll in needed:
        library = cuda_library_of(dll)
        if library and library.pypi:
            libraries.append(library)
            libraries += [cuda_libraries()[name] for name in library.brings]
    return sorted({library.site_folder(cuda_major).removesuffix("/lib") for library in libraries})


def add_dll_folders(
    folder: Path, distribution: str, binaries: Sequence[Binary], folders: Sequence[str]
) -> None:
    """Make the unpacked wheel in `folder` add `folders` to the search before it loads a binary."""
    module = f"_{distribution}_dlls"
    (folder / f"{module}.py").write_bytes(_MODULE.format(folders=list(folders)).encode())
    line = f"import {module}\n".encode()
    for init_file in {_outermost_init(folder, binary) for binary in binaries}:
        if init_file and (source := with_first_statement(init_file.read_bytes(), line)):
            init_file.write_bytes(source)
        else:
            # None of the wheel's code can import the module in time, so Python does as it starts.
            (folder / f"{module}.pth").write_bytes(line)


def _outermost_init(folder: Path, binary: Binary) -> Path | None:
    """Return the first __init__.py that runs when `binary` is imported, if any does."""
    for package in reversed(binary.path.parents[:-1]):
        init_file = folder / package / "__init__.py"
        if init_file.is_file():
            return init_file
    return None
