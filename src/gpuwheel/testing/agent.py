"""Runs on the runner, under the Python of the test: as far back as 3.8, with only the standard library.

Usage: python agent.py ACTION REQUEST_FILE. The answer is JSON, on the last line of stdout.
"""

from __future__ import annotations

import contextlib
import ctypes
import fnmatch
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

_TOOLKIT_PROGRAM = re.compile(r"nvcc|ptxas|nvlink|cicc")
_TOOLKIT_LIBRARY = re.compile(r"lib(cu(?!da\.|rl|ps)|nccl|nv(?!idia)|npp)")
_MACHINES_LIBRARY = re.compile(
    r"lib(cuda\.|nvidia|python|stdc\+\+|gcc_s|amd|hsa|hip|roc|rccl|MIOpen)"
)


def survey(request: dict[str, Any]) -> dict[str, Any]:
    """An image's variables and libraries are there on purpose. Those of someone's shell are not."""
    allowed = ["*"] if request["is_image"] else request["allowed"]
    env = {
        k: v for k, v in os.environ.items() if any(fnmatch.fnmatchcase(k, glob) for glob in allowed)
    }
    for name in ("CUDA_HOME", "CUDA_PATH", "PYTHONPATH", "PYTHONHOME"):
        env.pop(name, None)

    def is_hidden_library(path: Path) -> bool:
        return bool(
            _TOOLKIT_LIBRARY.match(path.name)
            if request["is_image"]
            else not _MACHINES_LIBRARY.match(path.name)
        )

    for name, is_hidden in {
        "PATH": _is_hidden_program,
        "LD_LIBRARY_PATH": is_hidden_library,
    }.items():
        folders = filter(Path.is_absolute, map(Path, os.environ.get(name, "").split(os.pathsep)))
        mirrors = Path(request["scratch"], "mirrors", name)
        sifted = (
            _sifted(folder, is_hidden, mirrors / str(number))
            for number, folder in enumerate(folders)
        )
        env[name] = os.pathsep.join(map(str, sifted))
    return {"env": env}


def _is_hidden_program(path: Path) -> bool:
    """A toolkit's, or a script of another Python: that pytest would test whatever is installed there."""
    if _TOOLKIT_PROGRAM.match(path.name) or path.parent.name == "shims":
        return True
    if (
        sys.platform == "win32"
    ):  # where the folder says whose they are, and holds a toolkit's libraries too
        return (
            path.parent.name == "Scripts"
            or path.with_name("nvcc.exe").exists()
            or path.name.startswith("cudart64")
        )
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(
            re.match(rb"#!(?!/usr/bin/env)(.*python|/bin/sh\n'''exec' .*python)", file.read(300))
        )


def _sifted(folder: Path, is_hidden: Callable[[Path], bool], mirror: Path) -> Path:
    """`folder`, or one with links to what it has apart from the hidden files."""
    files = (
        list(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir() else []
    )
    if len(kept := [path for path in files if not is_hidden(path)]) == len(files):
        return folder
    mirror.mkdir(parents=True)
    for path in kept:
        _link(mirror / path.name, path)
    return mirror


def _link(path: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # Windows lets only some users
        path.symlink_to(target, target.is_dir())
    if not os.path.lexists(path):
        _ = shutil.copytree(target, path) if target.is_dir() else shutil.copy2(target, path)


def packages(request: dict[str, Any]) -> dict[str, Any]:
    found = [
        {"name": d.metadata["Name"], "version": d.version, "requires": d.requires or []}
        for d in _installed()
    ]
    python = "{}.{}".format(*sys.version_info) + "t" * bool(
        sysconfig.get_config_var("Py_GIL_DISABLED")
    )
    markers = {
        "python_version": python.rstrip("t"),
        "python_full_version": platform.python_version(),
    }
    markers.update(
        sys_platform=sys.platform,
        platform_system=platform.system(),
        platform_machine=platform.machine(),
    )
    return {"python": python, "executable": sys.executable, "markers": markers, "packages": found}


def _installed() -> list[Any]:
    """Without those that an earlier folder on the path hides."""
    named = [d for d in importlib.metadata.distributions() if d.metadata["Name"]]
    return list({d.metadata["Name"]: d for d in reversed(named)}.values())


def link(request: dict[str, Any]) -> dict[str, Any]:
    """Link these packages into an environment. A folder that others share is linked file by file, so that
    it shows nothing that was not asked for, and so that nothing is ever installed through a link."""
    scripts = Path(request["python"]).parent
    site = next(
        path
        for glob in ("lib/python3*", "Lib")
        for path in scripts.parent.glob(f"{glob}/site-packages")
    )
    for package in (d for d in _installed() if d.metadata["Name"] in request["names"]):
        root = Path(package.locate_file(""))
        files = [file for file in package.files or () if file.parts[0] not in ("..", "__pycache__")]
        for file in files:
            top = file.parts[0]
            is_whole = top.endswith(("-info", ".libs")) or (root / top / "__init__.py").exists()
            name = top if is_whole and top not in ("nvidia", *request["shared"]) else file
            if not os.path.lexists(site / name):
                (site / name).parent.mkdir(parents=True, exist_ok=True)
                _link(site / name, root / name)
        for entry in (entry for entry in package.entry_points if entry.group == "console_scripts"):
            call = f"import sys, importlib.metadata as m; sys.exit(m.EntryPoint('', {entry.value!r}, '').load()())"
            (scripts / entry.name).write_text(f"#!/usr/bin/env python\n{call}\n")
            (scripts / entry.name).chmod(0o755)
    return {}


def imports(request: dict[str, Any]) -> dict[str, Any]:
    """Each group of names in a process of its own, so that no module lives off a library that another has loaded."""
    _load(request["first"])
    libraries = {
        path for names in request["groups"] for path in _load_apart(request["first"], names)
    }
    return {"libraries": sorted(libraries)}


def _load_apart(first: list[str], names: list[str]) -> set[str]:
    """Returns the libraries that may have come from anywhere. Windows has none: Python does not search PATH."""
    if sys.platform == "win32":
        script = "import agent, sys; del sys.path[0]; agent._load(sys.argv[1:])"
        if subprocess.call([sys.executable, "-c", script, *first, *names]):
            sys.exit(1)
        return set()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        _load(names)
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(Path("/proc/self/maps").read_bytes())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as maps:
        mapped = {line.split(None, 5)[-1].strip() for line in maps}
    if os.waitpid(child, 0)[1] or not mapped:
        sys.exit(1)
    return {path for path in mapped if ".so" in path}


def _load(names: list[str]) -> None:
    """Each name is printed first, so that a crash can be pinned on it."""
    for name in names:
        print(f"importing {name}", flush=True)
        try:
            _ = (
                ctypes.CDLL(sysconfig.get_path("platlib") + name)
                if "/" in name
                else __import__(name)
            )
        except (ImportError, OSError) as error:  # the frames would only be importlib's
            sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    sys.path.pop(0)
    answer = globals()[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text(encoding="utf-8")))
    print("\n" + json.dumps(answer))
