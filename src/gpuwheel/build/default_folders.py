"""Makes /usr/local/cuda lead to the cell's toolkit, for every program that a build starts.

The launcher sees only compiler calls. Scripts also test that folder, read its version and run its nvcc.
A mount would do the same, but containers and recent Ubuntu releases allow none without root.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.build.shim import CUDA_PROGRAMS
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.toolchain.tools import HostCompiler

# What a build can take from a toolkit. Profilers, debuggers and the driver's compat folder stay the machine's.
_PARTS = (
    *(
        "/include",
        "/lib",
        "/lib64",
        "/targets",
        "/nvvm",
        "/extras",
        "/version.json",
        "/version.txt",
    ),
    *(f"/bin/{name}" for name in sorted(CUDA_PROGRAMS)),
)


def redirect_default_folders(host: Host, compiler: HostCompiler, home: Path) -> dict[str, str]:
    """Compile the library that leads to `home`, and return the variables that load it."""
    source, library = Path(__file__).with_suffix(".c"), home / "default_folders.so"
    flags = ["-O2", "-shared", "-fPIC", _define("HOME", [home]), _define("PARTS", _PARTS)]
    command = Command(
        [compiler.cc, *flags, source, "-ldl", "-o", library], home, {"PATH": str(home / "bin")}
    )
    run_checked(host, command, "setting up the toolchain")
    # AddressSanitizer would refuse to start, since it is not loaded first.
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def _define(macro: str, texts: Iterable[object]) -> str:
    literals = [json.dumps(str(text)) for text in texts]
    return f"-D{macro}={','.join(literals)}"
