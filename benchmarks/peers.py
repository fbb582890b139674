"""Builds a setuptools project without gpuwheel, but with the same compilers, torch and flags."""

import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.build.shim import write_shim
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.tree import copy_tree, remove_tree
from gpuwheel.core.versions import Python, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.install import TorchSupplier

STORE = ToolStore(tools_dir(), LocalHost())
SLOPPINESS = "include_file_ctime,include_file_mtime,time_macros,locale,system_headers,random_seed"


def fetch_tools(python: str, torch: str):
    """The tools that gpuwheel gives this cell."""
    version = compat.torch_facts(Torch.parse(torch)).pypi_cuda
    cuda = Accelerator("cuda", version)
    cell = Cell(
        Python.parse(python), Torch.parse(torch), cuda, None, Platform.current(), version, cuda
    )
    toolchain = Provisioned(STORE, cell.platform)
    gcc, interpreter = (
        toolchain.host_compiler(compat.cuda_facts(version).gcc),
        toolchain.python(cell.python),
    )
    install = TorchSupplier(STORE, interpreter, gcc, print).provide(cell, None, full=False)
    return gcc, toolchain.cuda(version, ()), interpreter, install


def fetch_cache(name: str) -> tuple[Path, str]:
    tool = STORE.provide(name, [name], lambda folder: install_packages(STORE, folder, [name]))
    return tool.folder / "bin" / name, next(
        pin.split("=")[1] for pin in tool.pins if pin.startswith(f"{name}=")
    )


@contextmanager
def running_cache(name: str, work: Path) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the words to put before a compiler, and their variables.

    sccache's server runs as a child, so that it is measured.
    """
    if name == "plain":
        yield [], {}
        return
    program, folder = str(fetch_cache(name)[0]), str(work / name)
    if name == "ccache":
        yield (
            [program],
            {"CCACHE_DIR": folder, "CCACHE_SLOPPINESS": SLOPPINESS, "CCACHE_NOHASHDIR": "1"},
        )
        subprocess.run([program, "--show-stats"], env={"CCACHE_DIR": folder}, check=True)
        return
    env = {
        "SCCACHE_DIR": folder,
        "SCCACHE_SERVER_UDS": str(work / "sccache.socket"),
        "SCCACHE_IDLE_TIMEOUT": "0",
    }
    server = subprocess.Popen(
        [program], env=os.environ | env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
    )
    try:
        while server.poll() is None and not Path(env["SCCACHE_SERVER_UDS"]).exists():
            time.sleep(0.1)
        yield [program], env
    finally:
        subprocess.run([program, "--stop-server"], env=env, check=False)
        server.wait()


def build_cell(
    source: Path, work: Path, python: str, torch: str, env: dict[str, str], cache: list[str]
) -> None:
    """Every cell has the same paths, down to those of site-packages and Python's headers."""
    gcc, cuda, interpreter, install = fetch_tools(python, torch)
    cell = work / "cell"
    remove_tree(cell)
    copy_tree(source, cell / "src")
    venv = Venv.create(STORE.uv, cell / "venv", interpreter, install.site, install.stubs)
    venv.install(["setuptools", "wheel", "ninja", "packaging"], [], os.environ)
    home = cell / "cuda"
    write_shim(home, [gcc, cuda])
    (cell / "site").symlink_to(venv.site)
    (cell / "python").symlink_to(interpreter.include)
    (cell / "nvidia").symlink_to(install.include)
    renames = {
        venv.site: cell / "site",
        interpreter.include: cell / "python",
        home / "bin" / "gcc": gcc.cxx,
    }
    for name, real in {"gcc": gcc.cc, "g++": gcc.cxx, "c++": gcc.cxx, "nvcc": cuda.nvcc}.items():
        lines = [f'set -- "${{@//"{old}"/{new}}}"' for old, new in renames.items()]
        lines.append(
            f'[[ " $* " == *" -c "* ]] || exec {shlex.quote(str(real))} "$@"'
        )  # only compiles are cached
        command = f'exec {shlex.join([*cache, str(real)])} "$@"'
        (home / "bin" / name).write_text("\n".join(["#!/bin/bash", *lines, command, ""]))
        (home / "bin" / name).chmod(0o755)
    variables = {
        "PATH": f"{home}/bin:{venv.folder}/bin:/usr/bin:/bin",
        "NVCC_CCBIN": str(gcc.cxx),  # for the caches' own probes of nvcc
        "CUDA_HOME": str(home),
        "CC": f"{home}/bin/gcc",
        "CXX": f"{home}/bin/g++",
        "CPLUS_INCLUDE_PATH": str(cell / "nvidia"),
        "FORCE_CUDA": "1",
    }
    script = "from setuptools import build_meta; build_meta.__legacy__.build_wheel('dist')"
    with (work / "peer.log").open("w") as log:
        command = [venv.python, "-c", script]
        subprocess.run(
            command, cwd=cell / "src", env=variables | env, stdout=log, stderr=log, check=True
        )
