"""Makes /usr/local/cuda lead to the cell's toolkit, for every program that a build starts.

The launcher sees only compiler calls, but scripts also test that folder, read its version and run
its nvcc. A mount would do the same job, but containers and recent Ubuntu releases allow none
without root. So the library in default_folders.c is preloaded instead.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.core.files import is_writable, sha256_of
from gpuwheel.core.host import Command, run_checked
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import CUDA_PROGRAMS, HostCompiler

# These are what a build can take from a toolkit. Profilers, debuggers and the driver's compat
# folder are not redirected.
_PARTS = (
    "/include",
    "/lib",
    "/lib64",
    "/targets",
    "/nvvm",
    "/extras",
    "/version.json",
    "/version.txt",
    *(f"/bin/{name}" for name in sorted(CUDA_PROGRAMS)),
)
_COMMON_SOURCE = Path(__file__).with_suffix(".c")
_HOME_SOURCE = Path(__file__).with_name("default_folders_home.c")
_FLAGS = ("-O2", "-fPIC", "-DLONGEST_PATH=4096")


def redirect_default_folders(
    store: ToolStore, compiler: HostCompiler, shim: Path
) -> dict[str, str]:
    """Compile the library that redirects to `shim`, and return the variables that load it."""
    library = shim / "default_folders.so"
    inputs = [_common_object(store, compiler, shim), _HOME_SOURCE]
    _compile(store, compiler, shim, ["-shared", _define("HOME", [shim]), *inputs, "-ldl"], library)
    # Without this option, AddressSanitizer would refuse to start, since it is not loaded first.
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def _common_object(store: ToolStore, compiler: HostCompiler, shim: Path) -> Path:
    """Return the part of the library that all cells share. It is kept among the tools."""
    parts = _define("PARTS", _PARTS)
    name = "default_folders.o"

    def compile_into(folder: Path) -> list[str]:
        _compile(store, compiler, shim, ["-c", parts, _COMMON_SOURCE], folder / name)
        return []

    if not is_writable(store.root):
        compile_into(shim)
        return shim / name
    request = [sha256_of(_COMMON_SOURCE), _FLAGS, parts, compiler.pins]
    installed = store.provide("default folders", request, compile_into, size=0, is_local=True)
    return installed.folder / name


def _compile(
    store: ToolStore, compiler: HostCompiler, shim: Path, words: list[str | Path], output: Path
) -> None:
    argv: list[str | Path] = [compiler.cc, *_FLAGS, *words, "-o", output]
    command = Command(argv, shim, {"PATH": str(shim / "bin")})
    run_checked(store.host, command, "setting up the toolchain")


def _define(macro: str, texts: Iterable[object]) -> str:
    """Return the flag that defines `macro` as a list of C string literals."""
    literals = [json.dumps(str(text)) for text in texts]
    return f"-D{macro}={','.join(literals)}"
