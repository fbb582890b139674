"""Downloads a Python from conda-forge."""

from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.tools import Interpreter


def python_spec(version: Python) -> str:
    """Return the conda spec of a CPython. From 3.13, its build says whether it is free-threaded."""
    build = version.tag if version.minor >= 13 else "cpython"
    return f"python {version.release}.* *_{build}"


def provision_python(store: ToolStore, platform: Platform, version: Python) -> Interpreter:
    specs = store.locked.get("python") or [python_spec(version)]

    def install(folder: Path) -> list[str]:
        return install_packages(store, folder, specs)

    python = store.provide(f"Python {version}", specs, install)
    if platform is Platform.WIN_AMD64:
        executable = python.folder / "python.exe"
        include = python.folder / "include"
    else:
        executable = python.folder / "bin" / f"python{version.release}"
        include = next(python.folder.glob("include/python3*"))
    return Interpreter(version, executable, include, python.pins)
