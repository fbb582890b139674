"""The shim is the folder that a build sees as CUDA_HOME or ROCM_PATH, and finds first on PATH.

setuptools, CMake, meson and make each look for compilers in their own way. It satisfies all four.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.toolchain.tools import CUDA_PROGRAMS, Tool


def write_shim(shim: Path, tools: Iterable[Tool]) -> None:
    """Fill `shim` with everything but the compilers themselves, which the coordinator adds."""
    remove_tree(shim)
    (shim / "bin").mkdir(parents=True)
    for tool in tools:
        for name, text in tool.shim_files().items():
            (shim / name).write_text(text, encoding="ascii")
        for name, target in tool.shim_links().items():
            if target.exists():
                (shim / name).parent.mkdir(exist_ok=True)
                SYSTEM.link(shim / name, target)


def path_without_cuda(path: str, mirrors: Path) -> list[str]:
    """Return the folders of `path`, changed so that they hold none of CUDA's programs.

    A folder that has some is replaced by one in `mirrors`, with links to all its other programs.
    """
    remove_tree(mirrors)
    absolute = [entry for entry in path.split(os.pathsep) if os.path.isabs(entry)]  # noqa: PTH117
    folders: list[str] = []
    for entry in dict.fromkeys(absolute):
        folder = Path(entry)
        if _has_any(folder, ["nvcc.exe"]):
            continue  # On Windows, a toolkit has its folder to itself.
        if _has_any(folder, CUDA_PROGRAMS):
            mirror = mirrors / str(len(folders))
            _link_other_programs(folder, mirror)
            folders.append(str(mirror))
        else:
            folders.append(str(folder))
    return folders


def _has_any(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)  # noqa: PTH110 (never raises)


def _link_other_programs(folder: Path, mirror: Path) -> None:
    mirror.mkdir(parents=True)
    for program in folder.iterdir():
        if program.name not in CUDA_PROGRAMS:
            (mirror / program.name).symlink_to(program)


def machine_cuda(environ: Mapping[str, str]) -> re.Pattern[str]:
    """Return a pattern that finds the folder of an installed CUDA in a compiler's argument."""
    homes = [r"/usr/local/cuda[\d.-]*", "/opt/cuda"]
    for name in ("CUDA_HOME", "CUDA_PATH"):
        home = environ.get(name, "").rstrip("/")
        if "cuda" in home.lower():
            homes.append(re.escape(home))
    at_start_of_path = r"(?:^|(?<=-[IL])|(?<=[=,: ]))"
    before_part_of_toolkit = r"(?=/(?:include|lib|targets|nvvm|extras))"
    return re.compile(f"{at_start_of_path}(?:{'|'.join(homes)}){before_part_of_toolkit}")
