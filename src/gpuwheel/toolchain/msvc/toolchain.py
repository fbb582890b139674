"""The toolchain for Windows, whose tools make setuptools, torch, CMake and meson use one MSVC."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from gpuwheel.core.versions import Python, Release
from gpuwheel.toolchain.msvc.toolsets import (
    activate,
    choose_toolset,
    installed_toolsets,
    sdk_version,
)
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import (
    BuildFolders,
    CondaPackages,
    Cuda,
    HostCompiler,
    Interpreter,
    Rocm,
    Toolchain,
    search_path,
)

# conda-forge keeps CCCL and <nv/target> in folders that nvcc knows of, and cl does not.
_CUDA_HEADER_FOLDERS = ("", "cccl", "targets/x64", "targets/x64/cccl")
_CUDA_DLL_FOLDERS = ("", "x64", "x86_64")


@dataclass(frozen=True)
class Msvc(HostCompiler):
    """An activated MSVC."""

    name: ClassVar[str] = "msvc"
    shared_library_glob: ClassVar[str] = "*.dll"

    # vcvarsall set these variables. Without them, cl finds no header or library.
    vcvars: Mapping[str, str] = field(kw_only=True)

    @property
    def cl(self) -> Path:
        return self.cxx

    def compilers(self) -> dict[str, Path]:
        """Return nothing, since builds call cl directly."""
        return {}

    def program_folders(self) -> Sequence[Path | str]:
        """Return MSVC's folders. They hide the machine's, where Git has an unrelated `link`."""
        return self.vcvars["PATH"].split(os.pathsep)

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        variables = dict(self.vcvars)
        for name in ("PATH", "INCLUDE", "LIB"):  # Other tools have folders in these too.
            del variables[name]
        return variables | {
            # CMake and meson would split a full path at its spaces.
            "CC": "cl",
            "CXX": "cl",
            # Otherwise setuptools would activate the newest MSVC for itself.
            "DISTUTILS_USE_SDK": "1",
            # MSBuild would do the same, and it needs a CUDA that is installed into Visual Studio.
            "CMAKE_GENERATOR": "Ninja",
            "TEMP": str(folders.temporary),
            "TMP": str(folders.temporary),
        }

    def search_variables(self) -> dict[str, str]:
        return {"INCLUDE": self.vcvars["INCLUDE"], "LIB": self.vcvars["LIB"]}


@dataclass(frozen=True)
class WindowsCuda(Cuda):
    """A CUDA toolkit whose host compiler is `cl`."""

    lib_names: ClassVar[Sequence[str]] = ("lib/x64",)

    cl: Path = field(kw_only=True)

    def program_folders(self) -> Sequence[Path | str]:
        """Return the folders of the toolkit's DLLs, which Windows looks for on PATH."""
        return _existing_folders(self.root / "bin", _CUDA_DLL_FOLDERS)

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        return super().variables(folders) | {
            "CUDACXX": str(folders.shim / "bin" / "nvcc.exe"),
            "CUDAHOSTCXX": str(self.cl),
        }

    def search_variables(self) -> dict[str, str]:
        headers = _existing_folders(self.include, _CUDA_HEADER_FOLDERS)
        return {"INCLUDE": search_path(headers), "LIB": str(self.lib)}


@dataclass(frozen=True)
class WindowsCondaPackages(CondaPackages):
    """conda packages for Windows, which have their bin, include and lib below `Library`."""

    def program_folders(self) -> Sequence[Path | str]:
        return [self.folder / "Library" / "bin", self.folder / "Scripts"]

    def variables(self, folders: BuildFolders) -> dict[str, str]:
        return super().variables(folders) | {
            "CMAKE_PREFIX_PATH": str(self.folder / "Library"),
            "PKG_CONFIG_PATH": str(self.folder / "Library" / "lib" / "pkgconfig"),
        }

    def search_variables(self) -> dict[str, str]:
        variables = super().search_variables()
        del variables["CMAKE_PREFIX_PATH"], variables["PKG_CONFIG_PATH"]
        variables["INCLUDE"] = str(self.folder / "Library" / "include")
        variables["LIB"] = str(self.folder / "Library" / "lib")
        return variables


@dataclass(frozen=True)
class MsvcToolchain:
    """A `Toolchain` whose host compiler is MSVC, and whose other tools come from `base`."""

    base: Toolchain
    msvc: Msvc

    @property
    def is_provisioned(self) -> bool:
        return self.base.is_provisioned

    def host_compiler(self, gcc: int) -> HostCompiler:
        return self.msvc

    def cuda(self, version: Release, libraries: Sequence[str]) -> Cuda:
        cuda = self.base.cuda(version, libraries)
        return WindowsCuda(**vars(cuda), cl=self.msvc.cl)

    def rocm(self, version: Release, compiler: HostCompiler) -> Rocm:
        return self.base.rocm(version, compiler)

    def python(self, version: Python) -> Interpreter:
        return self.base.python(version)

    def conda_packages(self, specs: Sequence[str], python: Python) -> CondaPackages:
        packages = self.base.conda_packages(specs, python)
        return WindowsCondaPackages(packages.folder, packages.pins)


def find_msvc(store: ToolStore, toolkit: Release | None) -> Msvc:
    """Activate the newest installed MSVC that the CUDA `toolkit` accepts."""
    locked = store.locked.get(Msvc.name, ())
    toolset = choose_toolset(installed_toolsets(store.host), toolkit, locked)
    vcvars = activate(store.host, toolset)
    pins = [toolset.pin, f"windows-sdk={sdk_version(vcvars)}"]
    return Msvc(toolset.cl, toolset.cl, {}, pins, vcvars=vcvars)


def _existing_folders(parent: Path, names: Iterable[str]) -> list[Path]:
    return [parent / name for name in names if (parent / name).is_dir()]
