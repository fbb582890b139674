"""The tools that a cell builds with, and the `Toolchain` protocol that supplies them."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from gpuwheel.core.libraries import cuda_libraries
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
CUDA_PROGRAMS = {
    "nvcc",
    "nvcc.profile",
    "ptxas",
    "nvlink",
    "fatbinary",
    "cicc",
    "cudafe++",
    "bin2c",
    "cuobjdump",
    "nvdisasm",
    "nvprune",
    "cu++filt",
    "__nvcc_device_query",
}


def search_path(folders: Iterable[object]) -> str:
    """Join `folders` into the value of a variable such as PATH."""
    return os.pathsep.join(map(str, folders))


class BuildFolders(Protocol):
    """The folders of one build that a tool's variables may name."""

    @property
    def shim(self) -> Path:
        """The folder that the build sees as CUDA_HOME or ROCM_PATH. Its `bin` is first on PATH."""

    @property
    def temporary(self) -> Path:
        """The build's folder for temporary files."""


class Tool:
    """Something that a cell builds with. Each kind overrides the methods that apply to it."""

    name: ClassVar[str]  # This is the key of its pins in a build record.
    pins: Sequence[str]

    def compilers(self) -> dict[str, Path]:
        """Return the programs whose calls go through the launcher, by the name that builds use."""
        return {}

    def shim_links(self) -> dict[str, Path]:
        """Return the links to make in the shim folder. A link whose target is absent is skipped."""
        return {}

    def shim_files(self) -> dict[str, str]:
        """Return the text of each file to write into the shim folder."""
        return {}

    def program_folders(self) -> Sequence[Path | str]:
        """Return the folders to put on PATH, before the machine's own."""
        return []

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        """Return the variables that the tool sets, in place of any earlier value."""
        return {}

    def search_variables(self) -> dict[str, str]:
        """Return what the tool appends to variables that list folders, such as LIBRARY_PATH."""
        return {}


@dataclass(frozen=True)
class HostCompiler(Tool):
    """The C and C++ compiler. It is gcc, except in the subclass for MSVC."""

    name: ClassVar[str] = "gcc"
    shared_library_glob: ClassVar[str] = "*.so*"

    cc: Path
    cxx: Path
    binutils: Mapping[str, Path]
    pins: Sequence[str]
    # This is the folder of a downloaded compiler, and None for the machine's own.
    root: Path | None = None
    # This is the policy that its output meets. With None, auditwheel works one out.
    manylinux: str | None = None

    @property
    def is_provisioned(self) -> bool:
        return self.root is not None

    @property
    def cl(self) -> Path | None:
        """The compiler that builds call directly, with no launcher. Only MSVC has one."""
        return None

    def compilers(self) -> dict[str, Path]:
        return {"gcc": self.cc, "g++": self.cxx}

    def shim_links(self) -> dict[str, Path]:
        return {f"bin/{name}": path for name, path in self.binutils.items()}

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        return {"CC": str(folders.shim / "bin" / "gcc"), "CXX": str(folders.shim / "bin" / "g++")}


@dataclass(frozen=True)
class Cuda(Tool):
    """A CUDA toolkit."""

    name: ClassVar[str] = "cuda"
    # These are the names that NVIDIA's installer gives to the folder of libraries.
    lib_names: ClassVar[Sequence[str]] = ("lib", "lib64")

    version: Release
    root: Path
    include: Path
    lib: Path
    pins: Sequence[str]
    compiler_pins: Sequence[str]  # These decide nvcc's output, so they leave out the libraries.
    is_provisioned: bool = True
    # A build that asks for the static form of these libraries finds the shared one under its name.
    shared_for_static: Sequence[str] = ()
    searched_subfolders: Sequence[str] = ()  # The host compiler searches these below `include`.

    @property
    def nvcc(self) -> Path:
        return SYSTEM.program(self.root / "bin", "nvcc")

    def compilers(self) -> dict[str, Path]:
        return {"nvcc": self.nvcc}

    def shim_links(self) -> dict[str, Path]:
        links = {"include": self.include}
        for name in self.lib_names:
            links |= self._library_links(name)
        for name in ("nvvm", "targets", "extras"):
            links[name] = self.root / name
        for name in CUDA_PROGRAMS - {"nvcc", "nvcc.profile"}:
            program = SYSTEM.program(self.root / "bin", name)
            links[f"bin/{program.name}"] = program
        return links

    def _library_links(self, folder: str) -> dict[str, Path]:
        if not self.shared_for_static:
            return {folder: self.lib}
        # Other cells share the toolkit's own folder, so this one gets a folder of links.
        links = {f"{folder}/{path.name}": path for path in self.lib.iterdir()}
        for name in self.shared_for_static:
            for stem in cuda_libraries()[name].files:
                links.setdefault(f"{folder}/{stem}_static.a", self.lib / f"{stem}.so")
        return links

    def search_variables(self) -> dict[str, str]:
        if not self.searched_subfolders:
            return {}
        name = "INCLUDE" if self.nvcc.suffix == ".exe" else "CPLUS_INCLUDE_PATH"
        return {name: search_path(self.include / folder for folder in self.searched_subfolders)}

    def shim_files(self) -> dict[str, str]:
        """Return version.json, spelled as NVIDIA's installer writes it."""
        major, minor, update = (*self.version.parts, 0)[:3]
        document = {"cuda": {"name": "CUDA SDK", "version": f"{major}.{minor}.{update}"}}
        return {"version.json": json.dumps(document, indent=3, separators=(",", " : "))}

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        shim = folders.shim
        variables = {
            "CUDA_HOME": str(shim),
            "CUDA_PATH": str(shim),
            "CUDAToolkit_ROOT": str(shim),
            "CUDA_BIN_PATH": str(shim),
            "CUDACXX": str(shim / "bin" / "nvcc"),
            "CUDAHOSTCXX": str(shim / "bin" / "g++"),
            "LIBRARY_PATH": search_path([shim / "lib64", shim / "lib64" / "stubs"]),
        }
        if self.is_provisioned:
            # A plain find_library(cudnn) then works, as it does where a system package has cuDNN.
            variables["CMAKE_PREFIX_PATH"] = str(shim)
        return variables


@dataclass(frozen=True)
class Rocm(Tool):
    """A ROCm installation."""

    name: ClassVar[str] = "rocm"

    root: Path  # It is laid out like /opt/rocm.
    hipcc: Path
    clang: Path
    llvm: Path  # It holds the compiler's own programs and headers.
    pins: Sequence[str]

    def compilers(self) -> dict[str, Path]:
        return {"hipcc": self.hipcc, "amdclang++": self.clang}

    def shim_links(self) -> dict[str, Path]:
        links = {}
        for name in ("include", "lib", "share", "llvm", "amdgcn", "libexec", ".info"):
            links[name] = self.root / name
        for program in self.hipcc.parent.iterdir():
            if program.name.startswith(("hip", "roc")) and not program.name.startswith("hipcc"):
                links[f"bin/{program.name}"] = program
        return links

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        return {
            "ROCM_PATH": str(folders.shim),
            "ROCM_HOME": str(folders.shim),
            "HIP_PATH": str(folders.shim),
            "HIPCXX": str(folders.shim / "bin" / "amdclang++"),
            "CMAKE_PREFIX_PATH": str(self.root),
        }


@dataclass(frozen=True)
class Interpreter(Tool):
    """A Python, with its headers."""

    name: ClassVar[str] = "python"

    version: Python
    executable: Path
    include: Path
    pins: Sequence[str]


@dataclass(frozen=True)
class CondaPackages(Tool):
    """The conda packages that a project asks for, installed in one folder."""

    name: ClassVar[str] = "conda"

    folder: Path
    pins: Sequence[str]

    def site_folders(self, python: Python) -> list[Path]:
        """Return the folders of the Python packages among them."""
        return [
            *self.folder.glob(f"lib/python{python}/site-packages"),
            *self.folder.glob("Lib/site-packages"),
        ]

    def program_folders(self) -> Sequence[Path | str]:
        return [self.folder / "bin"]

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        return {"CONDA_PREFIX": str(self.folder)}

    def search_variables(self) -> dict[str, str]:
        return {
            "CMAKE_PREFIX_PATH": str(self.folder),
            "C_INCLUDE_PATH": str(self.folder / "include"),
            "CPLUS_INCLUDE_PATH": str(self.folder / "include"),
            "LIBRARY_PATH": str(self.folder / "lib"),
            "PKG_CONFIG_PATH": str(self.folder / "lib" / "pkgconfig"),
        }


class Toolchain(Protocol):
    """A source of tools."""

    @property
    def is_provisioned(self) -> bool:
        """Whether the CUDA and ROCm toolkits are downloaded, rather than found on the machine."""

    def host_compiler(self, gcc: int) -> HostCompiler:
        """Return the host compiler. `gcc` is the major version to take if there is a choice."""

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        """Return a CUDA toolkit. `libraries` are spelled as in the `cuda-libraries` setting."""

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        """Return a ROCm whose output can be linked with that of `compiler`."""

    def python(self, version: Python) -> Interpreter:
        """Return a Python that has its headers."""

    def conda_packages(self, specs: Sequence[str], python: Python) -> CondaPackages:
        """Return the packages that `specs` name. Any Python packages are those for `python`."""
