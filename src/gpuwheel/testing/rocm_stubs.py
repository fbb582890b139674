"""Builds stubs of ROCm's libraries, so that a ROCm wheel loads on a machine that has no ROCm.

No package index has every release and library of ROCm, and AMD ships no stubs.
"""

import re
import tempfile
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.libraries import is_rocm_library, library_stem
from gpuwheel.testing.environment import SuiteEnvironment
from gpuwheel.testing.errors import NotRun
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.torch.slim import build_stub
from gpuwheel.wheels.linkage import Import
from gpuwheel.wheels.wheel import Wheel

_GCC = 13
_NO_DEVICE = 100  # This is hipErrorNoDevice, and the other libraries read it as a failure too.
_NOT_FOUND = re.compile(r"(lib[\w.+-]+): cannot open shared object file")
_RETURNS_TEXT = re.compile(r"GetError(String|Name)$|StatusToString$|_status_to_string$")
# The symbols of any other library start with its name, as hipblasCreate does for libhipblas.
_PREFIXES = {
    "libamdhip64": "(__)?hip[A-Z]",
    "libhsa-runtime64": "hsa_",
    "libMIOpen": "miopen",
    "librccl": "p?nccl",
    "librocm_smi64": "rsmi_",
}


def missing_library(wheel: Wheel, output: str) -> str | None:
    """Return the library that a failed import lacked, if the user's ROCm is meant to supply it."""
    match = _NOT_FOUND.search(output)
    if not match or not is_rocm_library(match[1]):
        return None
    name = match[1]
    is_needed = any(name in binary.needed for binary in wheel.binaries)
    is_shipped = any(binary.path.name == name for binary in wheel.binaries)
    if is_needed and not is_shipped:
        return name
    return None


def add_stub(environment: SuiteEnvironment, name: str) -> None:
    """Put a stub of the library on the runner, where the loader finds it."""
    tools = environment.package_sources.tools
    platform = environment.cell.platform
    if platform is not Platform.current():
        raise NotRun(f"the runner has no {name}, and only {platform} can build a stub of it")
    imports = _imports_from(environment.tested_wheel, name)
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as folder:
        stub = Path(folder, name)
        try:
            compiler = Provisioned(tools, platform).host_compiler(_GCC)
            build_stub(tools.host, compiler, stub, imports, _definition)
        except GpuwheelError as error:
            raise NotRun(f"the runner has no {name}, and no stub of it: {error.message}") from None
        environment.add_libraries({name: stub})


def _imports_from(wheel: Wheel, name: str) -> set[Import]:
    """Return what the wheel takes from the library.

    A symbol's version proves that the linker found it there. So where the library has versions, a
    symbol without one is left out, and fails as it would on a real ROCm.
    """
    imports: set[Import] = set()
    for binary in wheel.binaries:
        if binary.elf:
            imports.update(binary.elf.imports)
    versioned = {symbol for symbol in imports if symbol.library == name}
    if versioned:
        return versioned
    stem = library_stem(name)
    own_name = stem.removeprefix("lib").removesuffix("64")
    pattern = re.compile(_PREFIXES.get(stem, f"(?i){own_name}"))
    return {symbol for symbol in imports if not symbol.library and pattern.match(symbol.name)}


def _definition(function: str) -> str:
    """Return C code that answers as ROCm does on a machine without a GPU."""
    if function == "hipGetDeviceCount":
        return f"int {function}(int *count) {{ *count = 0; return {_NO_DEVICE}; }}"
    if _RETURNS_TEXT.search(function):
        return f'const char *{function}(void) {{ return "ROCm is not installed"; }}'
    return f"int {function}(void) {{ return {_NO_DEVICE}; }}"
