"""The folder that a build takes for its CUDA_HOME or ROCM_PATH, and finds first on PATH.

setuptools, CMake, meson and make each look for compilers in their own way, and this satisfies all four.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.toolchain.tools import Cuda, HostCompiler, Rocm

CUDA_PROGRAMS = {
    *("nvcc", "nvcc.profile", "ptxas", "nvlink", "fatbinary", "cicc", "cudafe++", "bin2c"),
    *("cuobjdump", "nvdisasm", "nvprune", "cu++filt", "__nvcc_device_query"),
}


def write_shim(home: Path, compiler: HostCompiler, cuda: Cuda | None, rocm: Rocm | None) -> None:
    """Link everything but the compilers themselves, which the coordinator adds."""
    remove_tree(home)
    (home / "bin").mkdir(parents=True)
    links = {f"bin/{name}": path for name, path in compiler.binutils.items()}
    if cuda:
        links["include"] = cuda.include
        links |= dict.fromkeys(
            ["lib/x64"] if compiler.family == "msvc" else ["lib", "lib64"], cuda.lib
        )
        links |= {name: cuda.root / name for name in ("nvvm", "targets", "extras")}
        others = (
            SYSTEM.program(cuda.root / "bin", name)
            for name in CUDA_PROGRAMS - {"nvcc", "nvcc.profile"}
        )
        links |= {f"bin/{path.name}": path for path in others}
        version = ".".join(map(str, (*cuda.version.parts, 0)[:3]))
        facts = {
            "cuda": {"name": "CUDA SDK", "version": version}
        }  # as NVIDIA's installer writes it
        (home / "version.json").write_text(
            json.dumps(facts, indent=3, separators=(",", " : ")), encoding="ascii"
        )
    if rocm:
        links |= {
            name: rocm.root / name
            for name in ("include", "lib", "share", "llvm", "amdgcn", "libexec", ".info")
        }
        programs = (
            path for path in rocm.hipcc.parent.iterdir() if path.name.startswith(("hip", "roc"))
        )
        links |= {
            f"bin/{path.name}": path for path in programs if not path.name.startswith("hipcc")
        }
    for name, target in links.items():
        if target.exists():
            (home / name).parent.mkdir(exist_ok=True)
            SYSTEM.link(home / name, target)


def path_without_cuda(path: str, mirrors: Path) -> list[str]:
    """The folders of `path`. One that holds CUDA programs is replaced by links to all its other programs."""
    remove_tree(mirrors)
    folders = []
    for folder in map(Path, dict.fromkeys(filter(os.path.isabs, path.split(os.pathsep)))):
        if os.path.exists(folder / "nvcc.exe"):  # noqa: PTH110 (on Windows, a toolkit has its folder to itself)
            continue
        if not any(os.path.exists(folder / name) for name in CUDA_PROGRAMS):  # noqa: PTH110 (never raises)
            folders.append(str(folder))
            continue
        mirror = mirrors / str(len(folders))
        mirror.mkdir(parents=True)
        for program in folder.iterdir():
            if program.name not in CUDA_PROGRAMS:
                (mirror / program.name).symlink_to(program)
        folders.append(str(mirror))
    return folders


def machine_cuda(environ: Mapping[str, str]) -> re.Pattern[str]:
    """Matches the usual places of an installed CUDA, at the start of a path in a compiler's argument."""
    named = [environ.get(name, "").rstrip("/") for name in ("CUDA_HOME", "CUDA_PATH")]
    places = [
        r"/usr/local/cuda[\d.-]*",
        "/opt/cuda",
        *(re.escape(home) for home in named if "cuda" in home.lower()),
    ]
    return re.compile(
        rf"(?:^|(?<=-[IL])|(?<=[=,: ]))(?:{'|'.join(places)})(?=/(?:include|lib|targets|nvvm|extras))"
    )
