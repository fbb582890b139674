"""Makes /usr/local/cuda lead to the cell's toolkit, for every program that a build starts.

The launcher sees only compiler calls, but scripts also test that folder, read its version and run
its nvcc. A mount would do the same job, but containers and recent Ubuntu releases allow none
without root. So the library in default_folders.c is preloaded instead.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.core.host import Command, Host, run_checked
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


def redirect_default_folders(host: Host, compiler: HostCompiler, shim: Path) -> dict[str, str]:
    """Compile the library that redirects to `shim`, and return the variables that load it."""
    source = Path(__file__).with_suffix(".c")
    library = shim / "default_folders.so"
    flags = ["-O2", "-shared", "-fPIC", _define("HOME", [shim]), _define("PARTS", _PARTS)]
    argv: list[str | Path] = [compiler.cc, *flags, source, "-ldl", "-o", library]
    run_checked(host, Command(argv, shim, {"PATH": str(shim / "bin")}), "setting up the toolchain")
    # Without this option, AddressSanitizer would refuse to start, since it is not loaded first.
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def _define(macro: str, texts: Iterable[object]) -> str:
    """Return the flag that defines `macro` as a list of C string literals."""
    literals = [json.dumps(str(text)) for text in texts]
    return f"-D{macro}={','.join(literals)}"
