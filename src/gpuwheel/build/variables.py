"""The environment variables that a build sees."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Cell
from gpuwheel.core.compat import read_data
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.model import CellSettings


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def search_path(folders: Iterable[object]) -> str:
    return os.pathsep.join(map(str, folders))


def inherited(settings: CellSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    data = read_data("switches")
    globs = [
        *data["allowed"],
        *SYSTEM.needed_variables,
        *(data["allowed-on-system"] if settings.tools == "system" else ()),
    ]
    return {name: value for name, value in environ.items() if matches(name, globs)}


def passed(settings: CellSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {
        name: value for name, value in environ.items() if matches(name, settings.environment_pass)
    }


def read_by_setup_py(folder: Path) -> list[str]:
    return sorted(
        set(
            re.findall(
                r"""(?:getenv|environ(?:\.get)?)\s*[(\[]\s*["'](\w+)""", _setup_script(folder)
            )
        )
    )


def dropped_switches(
    settings: CellSettings, folder: Path, environ: Mapping[str, str] = os.environ
) -> list[str]:
    """The variables that the build will not see, although they look like switches or its setup.py reads them."""
    seen = {*inherited(settings, environ), *passed(settings, environ), *settings.environment}
    if settings.tools == "system":
        seen |= {
            "CC",
            "CXX",
            "CUDA_HOME",
            "CUDA_PATH",
            "ROCM_PATH",
            "ROCM_HOME",
            "HIP_PATH",
        }  # they choose the tools
    read = read_by_setup_py(folder)
    return sorted(
        name
        for name in environ.keys() - seen
        if matches(name, [*read_data("switches")["suspicious"], *read])
    )


def switches(cell: Cell, folder: Path, *, archs_were_asked_for: bool) -> dict[str, str]:
    """What the usual build scripts need to hear, to compile for this cell on a machine without a GPU."""
    data = read_data("switches")
    spellings = _spellings(cell.targets)
    forced = dict.fromkeys(
        re.findall(r"\b[A-Z][A-Z0-9_]*_FORCE_BUILD\b", _setup_script(folder)), "TRUE"
    )
    table = data["always"] | data.get(cell.accelerator.kind, {})
    if cell.cuda and not archs_were_asked_for:
        for name in _hiding_own_archs(folder):
            table.pop(name)
    return forced | {name: value.format_map(spellings) for name, value in table.items()}


def _hiding_own_archs(folder: Path) -> list[str]:
    """Return the variables that would replace a list of architectures which the project has itself."""
    script, names = _setup_script(folder), []
    for name in ("TORCH_CUDA_ARCH_LIST", "FLASH_ATTN_CUDA_ARCHS"):
        # As in os.getenv(NAME, "8.0"), os.environ.setdefault(NAME, "8.0") and os.environ[NAME] = "8.0".
        if re.search(rf"""{name}["']\s*(?:,|\]\s*=|\)\s*or)\s*["']\d""", script):
            names.append(name)
    files = [*folder.glob("CMakeLists.txt"), *folder.glob("cmake/*.cmake")]
    cmake = "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)
    lists = re.findall(r'(?im)^\s*set\s*\(\s*CMAKE_CUDA_ARCHITECTURES\s+"?(\d|native)', cmake)
    if lists and "native" not in lists:  # CMake refuses `native` on a machine without a GPU
        names.append("CMAKE_ARGS")
        if "ENV{CUDAARCHS}" in cmake:
            names.append("CUDAARCHS")
    return names


def _setup_script(folder: Path) -> str:
    script = folder / "setup.py"
    return script.read_text(encoding="utf-8", errors="replace") if script.is_file() else ""


def _spellings(targets: Targets) -> dict[str, str]:
    plain = targets.without_family_suffix()  # torch refuses `f`; the launcher puts it back
    return {
        "torch_archs": ";".join(arch.dotted + "+PTX" * (arch in plain.ptx) for arch in plain.every),
        # Some projects accept nothing but plain numbers. The launcher takes out the code that they add.
        "cmake_archs": ";".join(map(str, targets.every)),
        "gfx_archs": ";".join(map(str, targets.archs)),
        "gfx_words": " ".join(map(str, targets.archs)),
        # FlashAttention knows one number for each generation.
        "arch_numbers": ";".join(
            dict.fromkeys(str(arch.number // 10 * 10) for arch in targets.every)
        ),
    }
