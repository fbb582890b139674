"""The tools that a cell builds with, and the Toolchain protocol that supplies them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.versions import Python, Release

BINUTILS = (
    "ar",
    "as",
    "ld",
    "nm",
    "objcopy",
    "objdump",
    "ranlib",
    "readelf",
    "strip",
    "gcc-ar",
    "gcc-ranlib",
)


@dataclass(frozen=True)
class HostCompiler:
    cc: Path
    cxx: Path
    binutils: Mapping[str, Path]
    pins: Sequence[str]
    root: Path | None = None  # None for the machine's own
    manylinux: str | None = (
        None  # the policy that its output meets; None: whatever auditwheel finds
    )
    family: Literal["gcc", "msvc"] = "gcc"
    variables: Mapping[str, str] = field(
        default_factory=dict
    )  # without which it finds no header or library


@dataclass(frozen=True)
class Cuda:
    version: Release
    root: Path
    include: Path
    lib: Path
    pins: Sequence[str]
    compiler_pins: Sequence[str]  # those that decide nvcc's output, so not the libraries

    @property
    def nvcc(self) -> Path:
        return SYSTEM.program(self.root / "bin", "nvcc")


@dataclass(frozen=True)
class Rocm:
    root: Path  # laid out like /opt/rocm
    hipcc: Path
    clang: Path
    llvm: Path  # holds the compiler's own programs and headers
    pins: Sequence[str]


@dataclass(frozen=True)
class Interpreter:
    version: Python
    executable: Path
    include: Path
    pins: Sequence[str]


class Toolchain(Protocol):
    def host_compiler(self, gcc: int) -> HostCompiler: ...

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda: ...

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm: ...

    def python(self, version: Python) -> Interpreter: ...
