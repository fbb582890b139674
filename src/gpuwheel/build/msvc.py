"""The variables that make setuptools, torch, CMake and meson use the cell's MSVC."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.build.workspace import Workspace
from gpuwheel.toolchain.tools import Cuda, HostCompiler

# conda-forge keeps CCCL and <nv/target> in folders that nvcc knows of, and cl does not.
_MORE_HEADERS = ("cccl", "targets/x64", "targets/x64/cccl")


def msvc_variables(
    compiler: HostCompiler,
    cuda: Cuda | None,
    packages: Path | None,
    workspace: Workspace,
    path: Iterable[str],
) -> dict[str, str]:
    """`packages` is the prefix of the project's conda packages, and `path` the folders of the machine's programs."""
    programs = [workspace.shim / "bin", workspace.venv / "Scripts"]
    headers: list[Path] = []
    libraries: list[Path] = []
    env = {
        "CC": "cl",  # by name, since CMake and meson split these at spaces
        "CXX": "cl",
        "DISTUTILS_USE_SDK": "1",  # or setuptools would set up the newest MSVC for itself
        "CMAKE_GENERATOR": "Ninja",  # MSBuild would do the same, and wants a CUDA that is installed into it
        **dict.fromkeys(("TEMP", "TMP"), str(workspace.temporary)),
    }
    if cuda:
        programs += filter(
            Path.is_dir, (cuda.root / "bin" / name for name in ("", "x64", "x86_64"))
        )  # its DLLs
        headers += filter(Path.is_dir, (cuda.include / name for name in ("", *_MORE_HEADERS)))
        libraries.append(cuda.lib)
        env |= {
            "CUDACXX": str(workspace.shim / "bin" / "nvcc.exe"),
            "CUDAHOSTCXX": str(compiler.cxx),
        }
    if packages:
        native = packages / "Library"
        programs += [native / "bin", packages / "Scripts"]
        headers.append(native / "include")
        libraries.append(native / "lib")
        env |= {
            "CMAKE_PREFIX_PATH": str(native),
            "PKG_CONFIG_PATH": str(native / "lib" / "pkgconfig"),
        }
    own = compiler.variables
    # MSVC's folders go before the machine's, where Git has a `link` of another kind.
    lists = {
        "PATH": [*programs, own["PATH"], *path],
        "INCLUDE": [*headers, own["INCLUDE"]],
        "LIB": [*libraries, own["LIB"]],
    }
    return {**own, **env} | {
        name: os.pathsep.join(map(str, folders)) for name, folders in lists.items()
    }
