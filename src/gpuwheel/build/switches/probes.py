"""Recognises a build that asks for the machine's GPUs, and shows it the cell's instead."""

import re
from pathlib import Path

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.survived import has_machine_failed
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.core.system import SYSTEM
from gpuwheel.toolchain.python.startup import SHOW_GPUS_IN

_ASKS_TORCH = r"cuda\.(is_available|device_count|get_device_(capability|properties|name))"
_ASKS_THE_DRIVER = r"""["'\s(]nvidia-smi\b|\bnvmlInit\b"""
_FOUND_NO_GPU = re.compile(
    r"Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|NVML Shared Library Not Found"
    r"|NVMLError_(LibraryNotFound|DriverNotLoaded)|No such file or directory: 'nvidia-smi'"
    r"|nvidia-smi: (command )?not found|nvidia-smi\b.* returned non-zero"
    r"""|set to "native", but no\s+(NVIDIA\s+)?GPU"""
    r"|Unsupported gpu architecture 'compute_(native)?'"
)


def find_probe(files: ProjectFiles) -> str:
    """Return a build file that asks for a GPU in a way that gets no answer by default, or ""."""
    for script in files.scripts:
        # setup.py itself gets its answers from torch, but a Python that it starts does not.
        asks_torch = _ASKS_TORCH
        if script.path.name == "setup.py":
            asks_torch = rf"import torch *;.*{_ASKS_TORCH}"
        if re.search(f"{asks_torch}|{_ASKS_THE_DRIVER}", script.text):
            return script.path.name
    for path, cmake in files.cmake.items():
        if re.search(f"{_ASKS_TORCH}|{_ASKS_THE_DRIVER}", cmake.text):
            return str(path)
    for path in files.paths:
        is_read = path.name == "meson.build" and files.backend == "mesonpy"
        if is_read and re.search(_ASKS_THE_DRIVER, files.text(path)):
            return str(path)
    return ""


def failed_for_want_of_a_gpu(output: str) -> bool:
    """Whether the lack of a GPU may have stopped the build. A script may also go on without one."""
    ends = [match.end() for match in _FOUND_NO_GPU.finditer(output)]
    return bool(ends) and not has_machine_failed(output[ends[-1] :])


def show_gpus(build_env: BuildEnv) -> tuple[dict[str, str], list[str]]:
    """Add an nvidia-smi to the shim. Return the variables and CMake arguments that do the rest."""
    workspace, targets = build_env.workspace, build_env.cell.targets
    source = build_env.project
    if source.is_relative_to(workspace.source):
        source = workspace.source
    env = {SHOW_GPUS_IN: str(source)}
    if not build_env.cell.cuda:
        return env, []
    numbers = list(dict.fromkeys(str(arch.number) for arch in targets.every))
    program = SYSTEM.program(workspace.shim / "bin", "nvidia-smi")
    script = Path(__file__).with_name("nvidia_smi.py")
    SYSTEM.write_python_program(program, script, [str(build_env.cell.cuda), ",".join(numbers)])
    # CMake reads this file before it looks for GPUs, and keeps the value if it finds none.
    native = workspace.shim / "native.cmake"
    archs = ";".join(map(str, targets.every))
    native.write_text(f'set(CMAKE_CUDA_ARCHITECTURES_NATIVE "{archs}")\n', encoding="ascii")
    return env, [f"-DCMAKE_USER_MAKE_RULES_OVERRIDE_CUDA={native.as_posix()}"]
