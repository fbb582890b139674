"""Runs on the runner, under the Python of the test: as far back as 3.8, with only the standard library.

Usage: python agent.py ACTION REQUEST_FILE. The answer is JSON, on the last line of stdout.
"""

from __future__ import annotations

import ctypes
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

_TOOLKIT_FILES = {"PATH": ("nvcc", "ptxas"), "LD_LIBRARY_PATH": ("libcudart.so*", "libcublas.so*", "libcudnn.so*")}


def survey(request: dict[str, Any]) -> dict[str, Any]:
    env = {k: v for k, v in os.environ.items() if any(fnmatch.fnmatchcase(k, glob) for glob in request["allowed"])}
    for name in ("CUDA_HOME", "CUDA_PATH", "PYTHONPATH", "PYTHONHOME"):
        env.pop(name, None)
    for name in _TOOLKIT_FILES:
        folders = [
            _without_toolkit(Path(f), name, Path(request["scratch"]))
            for f in os.get_exec_path({"PATH": os.environ.get(name, "")})
            if f
        ]
        env[name] = os.pathsep.join(map(str, folders))
    driver, gpus = _nvidia()
    return {"env": env, "driver": driver, "gpus": gpus + _amd()}


def _without_toolkit(folder: Path, variable: str, scratch: Path) -> Path:
    """The driver, or the system's own programs, may lie in the same folder as a toolkit. Those stay in reach."""
    if not os.access(folder, os.R_OK) or not any(any(folder.glob(glob)) for glob in _TOOLKIT_FILES[variable]):
        return folder
    mirror = scratch / "mirrors" / str(folder).replace("/", "_")
    mirror.mkdir(parents=True, exist_ok=True)
    hidden = re.compile(r"nvcc|ptxas|nvlink|cicc|lib(cu(?!da\.|rl|ps)|nccl|nv(?!idia)|npp)")
    for path in folder.iterdir():
        if not hidden.match(path.name) and not (mirror / path.name).is_symlink():
            (mirror / path.name).symlink_to(path)
    return mirror


def _nvidia() -> tuple[str | None, list[dict[str, str]]]:
    """Ask the driver itself, since a GPU that nvidia-smi lists may still be unusable."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, []
    count, text = ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        count.value = 0
    visible, gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","), []
    for number in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        cuda.cuDeviceGet(ctypes.byref(device), number)
        cuda.cuDeviceGetName(text, len(text), device)
        cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
        handle = visible[number] if visible != [""] else str(number)
        gpus.append({"name": text.value.decode(), "arch": f"{major.value}.{minor.value}", "handle": handle})
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        is_known = not nvml.nvmlInit_v2() and not nvml.nvmlSystemGetDriverVersion(text, len(text))
    except OSError:
        is_known = False
    return text.value.decode() if is_known else "", gpus


def _amd() -> list[dict[str, str]]:
    nodes = Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties") if os.access("/dev/kfd", os.W_OK) else ()
    gpus: list[dict[str, str]] = []
    for node in sorted(nodes, key=lambda path: int(path.parent.name)):
        text = node.read_text() if os.access(node, os.R_OK) else ""
        if match := re.search(r"gfx_target_version ([1-9]\d*)", text):
            version = int(match[1])
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append({"name": arch, "arch": arch, "handle": str(len(gpus))})
    visible = os.environ.get("HIP_VISIBLE_DEVICES")
    return [gpu for gpu in gpus if visible is None or gpu["handle"] in visible.split(",")]


def packages(request: dict[str, Any]) -> dict[str, Any]:
    found = [{"name": d.metadata["Name"], "version": d.version, "requires": d.requires or []} for d in _installed()]
    python = "{}.{}".format(*sys.version_info) + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    markers = {"python_version": python.rstrip("t"), "python_full_version": platform.python_version()}
    markers.update(sys_platform=sys.platform, platform_system=platform.system(), platform_machine=platform.machine())
    return {"python": python, "executable": sys.executable, "markers": markers, "packages": found}


def _installed() -> list[Any]:
    """Without those that an earlier folder on the path hides."""
    named = [d for d in importlib.metadata.distributions() if d.metadata["Name"]]
    return list({d.metadata["Name"]: d for d in reversed(named)}.values())


def link(request: dict[str, Any]) -> dict[str, Any]:
    """Link these packages into an environment. A folder that others share is linked file by file, so that
    it shows nothing that was not asked for, and so that nothing is ever installed through a link."""
    venv = Path(request["venv"])
    site = next(venv.glob("lib/python3*/site-packages"))
    for package in (d for d in _installed() if d.metadata["Name"] in request["names"]):
        root = Path(package.locate_file(""))
        files = [file for file in package.files or () if file.parts[0] not in ("..", "__pycache__")]
        for file in files:
            top = file.parts[0]
            is_whole = top.endswith(("-info", ".libs")) or (root / top / "__init__.py").exists()
            name = top if is_whole and top not in ("nvidia", *request["shared"]) else file
            if not os.path.lexists(site / name):
                (site / name).parent.mkdir(parents=True, exist_ok=True)
                (site / name).symlink_to(root / name)
        for entry in (entry for entry in package.entry_points if entry.group == "console_scripts"):
            call = f"import sys, importlib.metadata as m; sys.exit(m.EntryPoint('', {entry.value!r}, '').load()())"
            (venv / "bin" / entry.name).write_text(f"#!/usr/bin/env python\n{call}\n")
            (venv / "bin" / entry.name).chmod(0o755)
    return {}


def imports(request: dict[str, Any]) -> dict[str, Any]:
    """Each name is printed first, so that a crash can be pinned on it."""
    site = sysconfig.get_path("platlib")
    for name in request["names"]:
        print(f"importing {name}", flush=True)
        try:
            _ = ctypes.CDLL(site + name) if "/" in name else __import__(name)
        except (ImportError, OSError) as error:  # the frames would only be importlib's
            sys.exit(f"{type(error).__name__}: {error}")
    mapped = {line.split(None, 5)[-1].strip() for line in Path("/proc/self/maps").read_text().splitlines()}
    return {"libraries": sorted(path for path in mapped if ".so" in path)}


if __name__ == "__main__":
    sys.path.pop(0)
    answer = globals()[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text(encoding="utf-8")))
    print("\n" + json.dumps(answer))
