"""Tells what a Python and its machine have. It runs under that Python: as far back as 3.8, with no package.

Usage: python probe.py ACTION. The answer is JSON, on the last line of stdout.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # before a file in the current folder can pass for a module

import contextlib
import ctypes
import importlib.util
import json
import os
import platform
import re
import sysconfig
from pathlib import Path
from typing import Any

_DRIVER, _MANAGEMENT = (
    ("nvcuda.dll", "nvml.dll") if sys.platform == "win32" else ("libcuda.so.1", "libnvidia-ml.so.1")
)
_NO_DEVICE = 100
_UNSAID = {34: "it is only the toolkit's stub"}  # which has no words for its own error
_MAJOR, _MINOR = 75, 76


def python() -> dict[str, Any]:
    """Nothing is imported, since any package may crash."""
    torch, glibc = importlib.util.find_spec("torch"), None
    with contextlib.suppress(AttributeError, ValueError, OSError):
        glibc = os.confstr("CS_GNU_LIBC_VERSION")
    return {
        "executable": sys.executable,
        "implementation": platform.python_implementation(),
        "version": platform.python_version(),
        "series": "{}.{}".format(*sys.version_info)
        + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "platform": sysconfig.get_platform(),
        "prefix": sys.prefix,
        "include": sysconfig.get_path("include"),
        "path": sys.path,
        "has_pip": importlib.util.find_spec("pip") is not None,
        "glibc": glibc,
        "torch": torch and torch.origin,
    }


def devices() -> dict[str, Any]:
    driver, gpus = _nvidia()
    return {"driver": driver, "gpus": gpus + _amd()}


def _nvidia() -> tuple[dict[str, Any] | None, list[dict[str, str]]]:
    """Ask the driver itself, since a GPU that nvidia-smi lists may still be unusable."""
    try:
        cuda = ctypes.CDLL(_DRIVER)
    except OSError:
        return None, []
    count, newest, fault = ctypes.c_int(), ctypes.c_int(), ctypes.c_char_p()
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    with contextlib.suppress(AttributeError):
        cuda.cuDriverGetVersion(ctypes.byref(newest))
        cuda.cuGetErrorString(status, ctypes.byref(fault))
    said = (fault.value or b"").decode() or _UNSAID.get(status, f"error {status}")
    driver = {
        "version": _driver_version(),
        "cuda": [newest.value // 1000, newest.value % 1000 // 10] if newest.value else None,
        "fault": "" if status in (0, _NO_DEVICE) else said,
    }
    return driver, [_nvidia_gpu(cuda, number) for number in range(0 if status else count.value)]


def _nvidia_gpu(cuda: ctypes.CDLL, number: int) -> dict[str, str]:
    device, major, minor, name = (
        ctypes.c_int(),
        ctypes.c_int(),
        ctypes.c_int(),
        ctypes.create_string_buffer(256),
    )
    cuda.cuDeviceGet(ctypes.byref(device), number)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    handle = visible.split(",")[number] if visible else str(number)
    return {"name": name.value.decode(), "arch": f"{major.value}.{minor.value}", "handle": handle}


def _driver_version() -> str:
    text = ctypes.create_string_buffer(256)
    with contextlib.suppress(OSError):
        nvml = ctypes.CDLL(_MANAGEMENT)
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(text, len(text))
    return text.value.decode()


def _amd() -> list[dict[str, str]]:
    nodes = (
        Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")
        if os.access("/dev/kfd", os.W_OK)
        else ()
    )
    gpus: list[dict[str, str]] = []
    for node in sorted(nodes, key=lambda path: int(path.parent.name)):
        text = node.read_text() if os.access(node, os.R_OK) else ""
        if match := re.search(r"gfx_target_version ([1-9]\d*)", text):
            version = int(match[1])
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append({"name": arch, "arch": arch, "handle": str(len(gpus))})
    visible = os.environ.get("HIP_VISIBLE_DEVICES")
    return [gpu for gpu in gpus if visible is None or gpu["handle"] in visible.split(",")]


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]]()))
