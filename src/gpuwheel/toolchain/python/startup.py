"""Runs at the start of every Python in a build environment, into which venv.py copies it.

It must work on Python 3.8, with only the standard library.
"""

from __future__ import annotations

import os
import sys
import sysconfig

TYPE_CHECKING = False  # The typing module is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# If this variable names a folder, all code in it sees the cell's GPUs, and not only setup.py.
SHOW_GPUS_IN = "GPUWHEEL_SHOW_GPUS_IN"


class _TorchFinder:
    """An import hook that loads stubs of NVIDIA's libraries before torch, and fakes GPUs after it.

    When torch asks for a library, the dynamic loader takes the loaded stub of that name. Nothing is
    put on a search path, so neither the linker nor auditwheel can find a stub, and torch cannot
    pick up the machine's own CUDA.
    """

    def __init__(self, stubs: list[str]) -> None:
        self._stubs = stubs

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        import ctypes
        from importlib.machinery import PathFinder

        while self._stubs:
            ctypes.CDLL(self._stubs.pop())
        spec: Any = PathFinder.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_fake_gpus(torch: Any) -> None:
                _without_collecting(execute, torch)
                _fake_gpus(getattr(torch, "cuda", None))

            spec.loader.exec_module = execute_and_fake_gpus
        return spec


def _without_collecting(execute: Callable[[Any], None], torch: Any) -> None:
    """Import torch without the garbage collector, which would take a quarter of that time.

    torch's objects live as long as the process, so later collections leave them out too.
    """
    import gc

    was_enabled = gc.isenabled()
    gc.collect()  # Earlier garbage must not be frozen, since it may have files to close.
    gc.disable()
    try:
        execute(torch)
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


def _cell_gpus() -> list[Any]:
    """Return one GPU for each of the cell's architectures."""
    import re
    from types import SimpleNamespace

    nvidia = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    amd = re.findall(r"(gfx(\d+)(\d)\w)", os.environ.get("PYTORCH_ROCM_ARCH", ""))
    archs = [(f"sm_{major}{minor}", major, minor) for major, minor in nvidia] + amd
    return [
        SimpleNamespace(name=name, gcnArchName=name, major=int(major), minor=int(minor))
        for name, major, minor in archs
    ]


def _fake_gpus(cuda: Any) -> None:
    """Make `torch.cuda` report the cell's GPUs, on any machine.

    Many setup.py scripts compile only for the GPUs that torch sees.
    """
    gpus = _cell_gpus()

    def gpu(device: object = None) -> Any:
        return gpus[device if isinstance(device, int) else 0]

    answers: dict[str, Callable[..., object]] = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_properties": gpu,
        "get_device_name": lambda device=None: gpu(device).name,
        "get_device_capability": lambda device=None: (gpu(device).major, gpu(device).minor),
    }
    if SHOW_GPUS_IN in os.environ:
        answers["is_bf16_supported"] = lambda *_, **__: gpu().major >= 8
    for name, answer in answers.items():
        if gpus and hasattr(cuda, name):
            setattr(cuda, name, _for_the_project(answer, getattr(cuda, name)))


class _NvmlFinder:
    """An import hook that makes pynvml report the cell's GPUs."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "pynvml":
            return None
        return _spec_followed_by(name, path, _fake_nvml)


def _fake_nvml(pynvml: Any) -> None:
    gpus = _cell_gpus()
    answers: dict[str, Callable[..., object]] = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": lambda index: gpus[index],
        "nvmlDeviceGetName": lambda gpu: gpu.name,
        "nvmlDeviceGetCudaComputeCapability": lambda gpu: (gpu.major, gpu.minor),
    }
    for name, answer in answers.items():
        if gpus and hasattr(pynvml, name):
            setattr(pynvml, name, _for_the_project(answer, getattr(pynvml, name)))


def _sees_fake_gpus(file: str | None) -> bool:
    """Whether code in this file is told of the cell's GPUs. `python -c` has no file."""
    if file and file.rpartition(os.sep)[2] == "setup.py":
        return True
    source = os.environ.get(SHOW_GPUS_IN)
    if not source:
        return False
    return not file or os.path.realpath(file).startswith(os.path.realpath(source) + os.sep)


def _for_the_project(
    answer: Callable[..., object], real: Callable[..., object]
) -> Callable[..., object]:
    """Return a function that calls `answer` for the build scripts, and `real` for other callers.

    Those others would go on to use the GPU.
    """
    import functools

    @functools.wraps(real)
    def either(*arguments: object, **keywords: object) -> object:
        if _sees_fake_gpus(sys._getframe(1).f_globals.get("__file__")):
            return answer(*arguments, **keywords)
        return real(*arguments, **keywords)

    return either


class _BuildExtFinder:
    """An import hook that makes setuptools print how many files it is about to compile.

    torch runs ninja once for each extension, so nothing else in the log tells the total. The hook
    also lets setuptools compile several files at once (see overlap.py).
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "setuptools.command.build_ext":
            return None
        return _spec_followed_by(name, path, _wrap_build_ext)


def _spec_followed_by(name: str, path: Any, change: Callable[[Any], None]) -> Any:
    """Return the spec of a module that is passed to `change` as soon as it has been imported."""
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(name, path)
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def execute_and_change(module: Any) -> None:
            execute(module)
            change(module)

        spec.loader.exec_module = execute_and_change
    return spec


def _wrap_build_ext(module: Any) -> None:
    from importlib import import_module

    _announce_sources(module.build_ext)
    import_module("_gpuwheel_overlap").install(module.build_ext)


def _announce_sources(build_ext: Any) -> None:
    run = build_ext.run

    def announce_and_run(command: Any) -> Any:
        count = sum(len(extension.sources) for extension in command.extensions or ())
        sys.stdout.write(f"gpuwheel: source files of the extensions: {count}\n")
        sys.stdout.flush()
        return run(command)

    build_ext.run = announce_and_run


def start(config_vars: dict[str, str], stubs: list[str]) -> None:
    """Replace the compiler flags that Python was built with, and install the import hooks."""
    sysconfig.get_config_vars().update(config_vars)
    sys.meta_path.insert(0, _TorchFinder(stubs))
    sys.meta_path.insert(0, _BuildExtFinder())
    if SHOW_GPUS_IN in os.environ:
        sys.meta_path.insert(0, _NvmlFinder())
