"""The script that describes a Python and the GPUs of its machine.

It runs under that Python, so it uses only the standard library of Python 3.8.

Usage: python probe.py ACTION. The answer is JSON, on the last line of stdout.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # Otherwise a file in the current folder could pass for a module.

import contextlib
import ctypes
import importlib.util
import json
import os
import platform
import re
import site
import sysconfig
from pathlib import Path
from typing import Any

if sys.platform == "win32":
    _DRIVER_LIBRARY = "nvcuda.dll"
    _NVML_LIBRARY = "nvml.dll"
else:
    _DRIVER_LIBRARY = "libcuda.so.1"
    _NVML_LIBRARY = "libnvidia-ml.so.1"

# These are values of the driver's CUresult and CUdevice_attribute.
_ERROR_STUB_LIBRARY = 34
_ERROR_NO_DEVICE = 100
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76


def python() -> dict[str, Any]:
    """Describe this Python. No package is imported, since any of them may crash."""
    torch = importlib.util.find_spec("torch")
    glibc = None
    with contextlib.suppress(AttributeError, ValueError, OSError):
        glibc = os.confstr("CS_GNU_LIBC_VERSION")
    series = f"{sys.version_info.major}.{sys.version_info.minor}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        series += "t"
    marker = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    return {
        "executable": sys.executable,
        "implementation": platform.python_implementation(),
        "version": platform.python_version(),
        "series": series,
        "platform": sysconfig.get_platform(),
        "prefix": sys.prefix,
        "include": sysconfig.get_path("include"),
        "path": sys.path,
        "has_pip": importlib.util.find_spec("pip") is not None,
        "is_externally_managed": sys.prefix == sys.base_prefix and marker.is_file(),
        "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else None,
        "glibc": glibc,
        "torch": torch.origin if torch else None,
    }


def devices() -> dict[str, Any]:
    """Describe NVIDIA's driver, and the visible GPUs of both vendors."""
    driver, gpus = _nvidia()
    return {"driver": driver, "gpus": gpus + _amd_gpus()}


def _nvidia() -> tuple[dict[str, Any] | None, list[dict[str, str]]]:
    """Return the driver and its GPUs. nvidia-smi is not asked, since it lists unusable GPUs too."""
    try:
        cuda = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None, []
    count = ctypes.c_int()
    status = cuda.cuInit(0)
    if not status:
        status = cuda.cuDeviceGetCount(ctypes.byref(count))
    driver = {
        "version": _driver_version(),
        "cuda": _newest_cuda(cuda),
        "fault": _fault(cuda, status),
    }
    if status:
        return driver, []
    return driver, [_nvidia_gpu(cuda, number) for number in range(count.value)]


def _newest_cuda(cuda: ctypes.CDLL) -> list[int] | None:
    """Return the major and minor version of the newest CUDA that the driver supports."""
    version = ctypes.c_int()
    with contextlib.suppress(AttributeError):
        cuda.cuDriverGetVersion(ctypes.byref(version))
    if not version.value:
        return None
    return [version.value // 1000, version.value % 1000 // 10]


def _fault(cuda: ctypes.CDLL, status: int) -> str:
    """Return why the driver does not work, or "" if it does."""
    if status in (0, _ERROR_NO_DEVICE):
        return ""
    text = ctypes.c_char_p()
    with contextlib.suppress(AttributeError):
        cuda.cuGetErrorString(status, ctypes.byref(text))
    if text.value:
        return text.value.decode()
    if status == _ERROR_STUB_LIBRARY:  # The stub has no text for its own error.
        return "it is only the toolkit's stub"
    return f"error {status}"


def _nvidia_gpu(cuda: ctypes.CDLL, number: int) -> dict[str, str]:
    device = ctypes.c_int()
    major = ctypes.c_int()
    minor = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), number)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    handle = visible.split(",")[number] if visible else str(number)
    return {"name": name.value.decode(), "arch": f"{major.value}.{minor.value}", "handle": handle}


def _driver_version() -> str:
    text = ctypes.create_string_buffer(256)
    with contextlib.suppress(OSError):
        nvml = ctypes.CDLL(_NVML_LIBRARY)
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlSystemGetDriverVersion(text, len(text))
    return text.value.decode()


def _amd_gpus() -> list[dict[str, str]]:
    """Return the visible GPUs that AMD's kernel driver lists, if this user may use them."""
    if not os.access("/dev/kfd", os.W_OK):
        return []
    nodes = Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")
    gpus: list[dict[str, str]] = []
    for node in sorted(nodes, key=lambda path: int(path.parent.name)):
        if not os.access(node, os.R_OK):
            continue
        match = re.search(r"gfx_target_version ([1-9]\d*)", node.read_text())
        if match:
            version = int(match[1])
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append({"name": arch, "arch": arch, "handle": str(len(gpus))})
    visible = os.environ.get("HIP_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    return [gpu for gpu in gpus if gpu["handle"] in visible.split(",")]


if __name__ == "__main__":
    action = globals()[sys.argv[1]]
    print("\n" + json.dumps(action()))
