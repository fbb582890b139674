"""The environment variables that a build sees.

They come in layers: a few are inherited from the user's shell, the tools add theirs, switches tell
common build scripts what to compile, and the settings have the last word.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.build.workspace import Workspace
from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import Cell
from gpuwheel.core.compat import read_data
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.model import CellSettings
from gpuwheel.toolchain.tools import Tool, search_path

# These variables hold lists, so a later value is appended to an earlier one, after this separator.
_SEPARATORS = {
    "CMAKE_ARGS": " ",
    "NVCC_APPEND_FLAGS": " ",
    "PATH": os.pathsep,
    "CMAKE_PREFIX_PATH": os.pathsep,
    "PKG_CONFIG_PATH": os.pathsep,
    "PYTHONPATH": os.pathsep,
    "C_INCLUDE_PATH": ":",
    "CPLUS_INCLUDE_PATH": ":",
    "LIBRARY_PATH": ":",
    "LD_LIBRARY_PATH": ":",
    "LD_PRELOAD": ":",
    "ASAN_OPTIONS": ":",
    "INCLUDE": ";",
    "LIB": ";",
}
# With toolchain = "system", these choose the tools, so they are not ignored.
_CHOOSING_TOOLS = {"CC", "CXX", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_HOME", "HIP_PATH"}
_VARIABLE_READ = re.compile(r"""(?:getenv|environ(?:\.get)?)\s*[(\[]\s*["'](\w+)""")


def matches(name: str, globs: Iterable[str]) -> bool:
    """Whether the name of a variable matches any of `globs`."""
    return any(fnmatchcase(name, glob) for glob in globs)


def laid_over(env: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with the `later` values, which extend a list and replace anything else."""
    result = dict(env)
    for name, value in later.items():
        if name in env and name in _SEPARATORS:
            result[name] += _SEPARATORS[name] + value
        else:
            result[name] = value
    return result


def inherited(settings: CellSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of the user's shell that every build sees."""
    data = read_data("switches")
    globs = [*data["allowed"], *SYSTEM.needed_variables]
    if settings.tools == "system":
        globs += data["allowed-on-system"]
    return {name: value for name, value in environ.items() if matches(name, globs)}


def passed(settings: CellSettings, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables of the user's shell that `environment-pass` lets in."""
    globs = settings.environment_pass
    return {name: value for name, value in environ.items() if matches(name, globs)}


def of_tools(
    tools: Sequence[Tool], workspace: Workspace, machine_folders: Sequence[str]
) -> dict[str, str]:
    """Return the variables with which a build finds `tools`. PATH ends with `machine_folders`."""
    env: dict[str, str] = {}
    path: list[Path | str] = [workspace.shim / "bin", workspace.venv / SYSTEM.scripts]
    for tool in tools:
        env = laid_over(env | tool.variables(workspace), tool.search_variables())
        path += tool.program_folders()
    return env | {"PATH": search_path([*path, *machine_folders])}


def read_by_setup_py(folder: Path) -> list[str]:
    """Return the names of the variables that the project's setup.py reads."""
    return sorted(set(_VARIABLE_READ.findall(_setup_script(folder))))


def dropped_switches(
    settings: CellSettings, folder: Path, environ: Mapping[str, str] = os.environ
) -> list[str]:
    """Return the variables that the build will not see, although they seem to be meant for it.

    They either look like the switches of a build, or are read by the project's setup.py.
    """
    seen = {*inherited(settings, environ), *passed(settings, environ), *settings.environment}
    if settings.tools == "system":
        seen |= _CHOOSING_TOOLS
    globs = [*read_data("switches")["suspicious"], *read_by_setup_py(folder)]
    return sorted(name for name in environ.keys() - seen if matches(name, globs))


def asks_for_archs(settings: CellSettings) -> bool:
    """Whether the user chose the architectures, rather than leaving that to the project."""
    return settings.archs is not None or settings.force_archs


def switches(cell: Cell, folder: Path, *, archs_were_asked_for: bool) -> dict[str, str]:
    """Return the variables that make common build scripts compile for `cell`, without a GPU."""
    data = read_data("switches")
    templates = data["always"] | data.get(cell.accelerator.kind, {})
    if cell.cuda and not archs_were_asked_for:
        for name in _hiding_own_archs(folder):
            del templates[name]
    env = {}
    for name in re.findall(r"\b[A-Z][A-Z0-9_]*_FORCE_BUILD\b", _setup_script(folder)):
        env[name] = "TRUE"
    spellings = _spellings(cell.targets)
    for name, template in templates.items():
        env[name] = template.format_map(spellings)
    return env


def _hiding_own_archs(folder: Path) -> list[str]:
    """Return the variables that would override the project's own list of architectures."""
    script = _setup_script(folder)
    names = []
    for name in ("TORCH_CUDA_ARCH_LIST", "FLASH_ATTN_CUDA_ARCHS"):
        # This finds a default such as os.getenv(NAME, "8.0"), os.environ.setdefault(NAME, "8.0")
        # or os.environ[NAME] = "8.0".
        if re.search(rf"""{name}["']\s*(?:,|\]\s*=|\)\s*or)\s*["']\d""", script):
            names.append(name)
    files = [*folder.glob("CMakeLists.txt"), *folder.glob("cmake/*.cmake")]
    cmake = "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)
    lists = re.findall(r'(?im)^\s*set\s*\(\s*CMAKE_CUDA_ARCHITECTURES\s+"?(\d|native)', cmake)
    if lists and "native" not in lists:  # CMake refuses `native` on a machine without a GPU.
        names.append("CMAKE_ARGS")
        if "ENV{CUDAARCHS}" in cmake:
            names.append("CUDAARCHS")
    return names


def _setup_script(folder: Path) -> str:
    script = folder / "setup.py"
    if not script.is_file():
        return ""
    return script.read_text(encoding="utf-8", errors="replace")


def _spellings(targets: Targets) -> dict[str, str]:
    """Return `targets` in each of the spellings that the templates of data/switches.toml use."""
    # torch refuses the suffix `f`. The launcher puts it back.
    plain = targets.without_family_suffix()
    torch_archs = []
    for arch in plain.every:
        torch_archs.append(f"{arch.dotted}+PTX" if arch in plain.ptx else arch.dotted)
    # FlashAttention knows one number for each generation.
    generations = dict.fromkeys(str(arch.number // 10 * 10) for arch in targets.every)
    return {
        "torch_archs": ";".join(torch_archs),
        # Some projects accept only plain numbers. The launcher removes the extra code that those
        # would add.
        "cmake_archs": ";".join(map(str, targets.every)),
        "gfx_archs": ";".join(map(str, targets.archs)),
        "gfx_words": " ".join(map(str, targets.archs)),
        "arch_numbers": ";".join(generations),
    }
