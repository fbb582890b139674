"""What an RPATH does on Linux: lets a wheel for Windows find the DLLs of the NVIDIA packages that it requires."""

import ast
import codecs
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.wheels.binary import Binary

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
    """The folders below site-packages of the packages that have those DLLs, or DLLs that those need."""
    direct = [library for library in map(cuda_library_of, needed) if library and library.pypi]
    brought = [cuda_libraries()[name] for library in direct for name in library.brings]
    return sorted(
        {library.site_folder(cuda_major).removesuffix("/lib") for library in (*direct, *brought)}
    )


def add_dll_folders(
    folder: Path, distribution: str, binaries: Sequence[Binary], folders: Sequence[str]
) -> None:
    """Have `folders` searched before any of `binaries` is loaded from the unpacked wheel in `folder`."""
    module = f"_{distribution}_dlls"
    (folder / f"{module}.py").write_bytes(_MODULE.format(folders=list(folders)).encode())
    line = f"import {module}\n".encode()
    for start in {_first_to_run(folder, binary) for binary in binaries}:
        if start and (text := _with_first_statement(start.read_bytes(), line)):
            start.write_bytes(text)
        else:  # no code of its own runs before it, so this has to as Python starts
            (folder / f"{module}.pth").write_bytes(line)


def _first_to_run(folder: Path, binary: Binary) -> Path | None:
    starts = (folder / parent / "__init__.py" for parent in reversed(binary.path.parents[:-1]))
    return next(filter(Path.is_file, starts), None)


def _with_first_statement(source: bytes, line: bytes) -> bytes | None:
    """After the comments, the docstring and the imports from __future__. None if this Python cannot read it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    mark = codecs.BOM_UTF8 * source.startswith(codecs.BOM_UTF8)
    lines = (source.removeprefix(mark).removesuffix(b"\n") + b"\n").splitlines(keepends=True)
    leading = tree.body[: ast.get_docstring(tree) is not None]
    leading += [
        node
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module == "__future__"
    ]
    comments = next(
        (number for number, text in enumerate(lines) if not text.startswith(b"#")), len(lines)
    )
    lines.insert(max((node.end_lineno or 0 for node in leading), default=comments), line)
    return mark + b"".join(lines)
