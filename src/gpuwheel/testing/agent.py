"""The script that looks at a runner, links packages and imports the wheel there.

It runs under the Python of the test, so it uses only the standard library of Python 3.8.

Usage: python agent.py ACTION REQUEST_FILE. ACTION names one of the public functions here, and the
file holds its argument as JSON. The answer is JSON, on the last line of stdout.
"""

from __future__ import annotations

import contextlib
import ctypes
import fnmatch
import importlib.metadata
import importlib.util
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
_SYSTEM_LIBRARY = re.compile(
    r"lib(cuda\.|nvidia|python|stdc\+\+|gcc_s|amd|hsa|hip|roc|rccl|MIOpen)"
)
# This matches the start of a script that names one particular Python.
_PYTHON_SHEBANG = re.compile(rb"#!(?!/usr/bin/env)(.*python|/bin/sh\n'''exec' .*python)")


def filter_environment(request: dict[str, Any]) -> dict[str, Any]:
    """Return the variables that a test may see, with no CUDA toolkit in the search paths.

    An image's variables and libraries are there on purpose, so most of them stay. Those of
    someone's shell are not, so only the allowed ones stay.
    """
    is_image = request["is_image"]
    env = {}
    for name, value in os.environ.items():
        if is_image or any(fnmatch.fnmatchcase(name, glob) for glob in request["allowed"]):
            env[name] = value
    for name in ("CUDA_HOME", "CUDA_PATH", "PYTHONPATH", "PYTHONHOME"):
        env.pop(name, None)

    def is_hidden_library(path: Path) -> bool:
        if is_image:
            return bool(_TOOLKIT_LIBRARY.match(path.name))
        return not _SYSTEM_LIBRARY.match(path.name)

    mirrors = Path(request["scratch"], "mirrors")
    env["PATH"] = _filter_search_path("PATH", _is_hidden_program, mirrors)
    env["LD_LIBRARY_PATH"] = _filter_search_path("LD_LIBRARY_PATH", is_hidden_library, mirrors)
    return {"env": env}


def _is_hidden_program(path: Path) -> bool:
    """Whether this is a program of a CUDA toolkit, or a script of another Python.

    Another Python's pytest would test whatever is installed there, and not the wheel.
    """
    if _TOOLKIT_PROGRAM.match(path.name) or path.parent.name == "shims":
        return True
    if sys.platform == "win32":
        # There the folder says whose a program is, and it holds a toolkit's libraries too.
        return (
            path.parent.name == "Scripts"
            or path.with_name("nvcc.exe").exists()
            or path.name.startswith("cudart64")
        )
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(_PYTHON_SHEBANG.match(file.read(300)))


def _filter_search_path(variable: str, is_hidden: Callable[[Path], bool], mirrors: Path) -> str:
    """Return a value for `variable` through which no hidden file is found."""
    folders: list[str] = []
    for folder in map(Path, os.environ.get(variable, "").split(os.pathsep)):
        if folder.is_absolute():
            mirror = mirrors / variable / str(len(folders))
            folders.append(str(_without_hidden(folder, is_hidden, mirror)))
    return os.pathsep.join(folders)


def _without_hidden(folder: Path, is_hidden: Callable[[Path], bool], mirror: Path) -> Path:
    """Return `folder` if it has no hidden file, and else `mirror` with links to its other files."""
    if not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
        return folder
    files = list(folder.iterdir())
    kept = [path for path in files if not is_hidden(path)]
    if len(kept) == len(files):
        return folder
    mirror.mkdir(parents=True)
    for path in kept:
        _link_or_copy(mirror / path.name, path)
    return mirror


def _link_or_copy(path: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # Windows lets only some users make links.
        path.symlink_to(target, target.is_dir())
    if os.path.lexists(path):
        return
    if target.is_dir():
        shutil.copytree(target, path)
    else:
        shutil.copy2(target, path)


def packages(request: dict[str, Any]) -> dict[str, Any]:
    """Describe this Python and its installed packages."""
    found = []
    for package in _installed():
        requires = package.requires or []
        name = package.metadata["Name"]
        found.append({"name": name, "version": package.version, "requires": requires})
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    markers = {
        "python_version": python,
        "python_full_version": platform.python_version(),
        "sys_platform": sys.platform,
        "platform_system": platform.system(),
        "platform_machine": platform.machine(),
    }
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        python += "t"
    return {"python": python, "executable": sys.executable, "markers": markers, "packages": found}


def _installed() -> list[Any]:
    """Return the installed packages, without those that an earlier folder on the path hides."""
    by_name: dict[str, Any] = {}
    for package in reversed(list(importlib.metadata.distributions())):
        name = package.metadata["Name"]
        if name:
            by_name[name] = package
    return list(by_name.values())


def link(request: dict[str, Any]) -> dict[str, Any]:
    """Link the named packages of this Python into the environment of another."""
    scripts = Path(request["python"]).parent
    venv = scripts.parent
    sites = [*venv.glob("lib/python3*/site-packages"), *venv.glob("Lib/site-packages")]
    for package in _installed():
        if package.metadata["Name"] in request["names"]:
            _link_files(package, sites[0], shared=["nvidia", *request["shared"]])
            _write_console_scripts(package, scripts)
    return {}


def _link_files(package: Any, site: Path, shared: list[str]) -> None:
    """Link a package's files into `site`, by whole folders where it has them to itself.

    A folder that other packages share is linked file by file. That way it shows nothing that was
    not asked for, and nothing is ever installed through a link.
    """
    root = Path(package.locate_file(""))
    for file in package.files or ():
        top = file.parts[0]
        if top in ("..", "__pycache__"):
            continue
        is_own_folder = top.endswith(("-info", ".libs")) or (root / top / "__init__.py").exists()
        name = top if is_own_folder and top not in shared else file
        if not os.path.lexists(site / name):
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(site / name, root / name)


def _write_console_scripts(package: Any, scripts: Path) -> None:
    for entry in package.entry_points:
        if entry.group == "console_scripts":
            script = scripts / entry.name
            script.write_text(
                "#!/usr/bin/env python\n"
                "import sys, importlib.metadata as m; "
                f"sys.exit(m.EntryPoint('', {entry.value!r}, '').load()())\n"
            )
            script.chmod(0o755)


def describe_torch(request: dict[str, Any]) -> dict[str, Any]:
    """Return the installed torch's version, what it was built for, and its C++ ABI."""
    torch = importlib.import_module("torch")
    values = vars(torch.version)
    rocm = values.get("rocm") or values.get("hip")
    accelerator = values.get("cuda") or "cpu"
    if rocm:
        accelerator = "rocm" + ".".join(rocm.split(".")[:2])
    cxx11_abi = None
    if sys.platform != "win32":
        cxx11_abi = bool(torch._C._GLIBCXX_USE_CXX11_ABI)
    return {"version": str(torch.__version__), "accelerator": accelerator, "cxx11_abi": cxx11_abi}


def chosen_build(request: dict[str, Any]) -> dict[str, Any]:
    """Return the build that a combined wheel's loader takes, or why it takes none."""
    try:
        return {"build": importlib.import_module(request["loader"]).BUILD, "error": ""}
    except ImportError as error:
        return {"build": "", "error": str(error)}


def imports(request: dict[str, Any]) -> dict[str, Any]:
    """Load each group of names in a process of its own, and return the libraries that they use.

    In one process, a module could rely on a library that only another module knows how to find.
    """
    _load(request["first"])
    libraries: set[str] = set()
    for names in request["groups"]:
        libraries |= _load_in_child(request["first"], names)
    return {"libraries": sorted(libraries)}


def _load_in_child(first: list[str], names: list[str]) -> set[str]:
    """Load `names` in a child process, and return the paths of the libraries that it had.

    On Windows none are returned. Python does not search PATH there, so none can be a toolkit's.
    """
    if sys.platform == "win32":
        script = "import agent, sys; del sys.path[0]; agent._load(sys.argv[1:])"
        if subprocess.call([sys.executable, "-c", script, *first, *names]):
            sys.exit(1)
        return set()
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        _load(names)
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(Path("/proc/self/maps").read_bytes())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as maps:
        mapped = {line.split(None, 5)[-1].strip() for line in maps}
    _, status = os.waitpid(child, 0)
    if status or not mapped:
        sys.exit(1)
    return {path for path in mapped if ".so" in path}


def _load(names: list[str]) -> None:
    """Import modules and load libraries. Each name is printed first, in case it crashes."""
    for name in names:
        print(f"importing {name}", flush=True)
        try:
            if "/" in name:
                ctypes.CDLL(sysconfig.get_path("platlib") + name)
            elif not _was_loaded_by_its_package(name):
                __import__(name)
        except (ImportError, OSError) as error:
            # A traceback would only show importlib's frames.
            sys.exit(f"{type(error).__name__}: {error}")


def _was_loaded_by_its_package(name: str) -> bool:
    """Import the module's package, and say whether that has loaded its file, under any name.

    A module that is initialised a second time may fail, as pybind11's do.
    """
    package = name.rpartition(".")[0]
    if not package:
        return False
    __import__(package)
    if name in sys.modules:
        return True
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return False
    for module in list(sys.modules.values()):
        # A lazy module may run code for any attribute that it lacks.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.realpath(file) == os.path.realpath(spec.origin):
            return True
    return False


if __name__ == "__main__":
    sys.path.pop(0)
    action = globals()[sys.argv[1]]
    answer = action(json.loads(Path(sys.argv[2]).read_text(encoding="utf-8")))
    print("\n" + json.dumps(answer))
