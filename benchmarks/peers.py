"""Builds a project without gpuwheel, but with the same compilers, torch and flags."""

import json
import os
import shlex
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import measure
from tools import STORE, Tools

from gpuwheel.build.shim import write_shim
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.tree import copy_tree, remove_tree
from gpuwheel.toolchain.conda.install import install_packages
from gpuwheel.toolchain.python.venv import Venv

SLOPPINESS = "include_file_ctime,include_file_mtime,time_macros,locale,system_headers,random_seed"
SETUPTOOLS = {
    "requires": ["setuptools", "wheel", "packaging"],
    "build-backend": "setuptools.build_meta:__legacy__",
}
CALL_BACKEND = "import pkgutil, sys; pkgutil.resolve_name(sys.argv[1]).build_wheel('dist')"


class Plain:
    """A build with no cache. Its subclasses put a cache before the compilers."""

    def __init__(self, work: Path) -> None:
        self.about: dict[str, str] = {}
        self.prefix: list[str] = []
        self.variables: dict[str, str] = {}

    @contextmanager
    def serving(self) -> Iterator[dict[str, object]]:
        """Serve one build. What this yields has the cache's own counts afterwards."""
        yield {}


class Ccache(Plain):
    """conda-forge's ccache."""

    def __init__(self, work: Path) -> None:
        tool = STORE.provide(
            "ccache", ["ccache"], lambda folder: install_packages(STORE, folder, ["ccache"])
        )
        (pin,) = (pin for pin in tool.pins if pin.startswith("ccache="))
        self.about = {"version": pin.split("=")[1]}
        self.prefix = [str(tool.folder / "bin" / "ccache")]
        self.variables = {
            "CCACHE_DIR": str(work / "ccache"),
            "CCACHE_SLOPPINESS": SLOPPINESS,
            "CCACHE_NOHASHDIR": "1",
        }

    @contextmanager
    def serving(self) -> Iterator[dict[str, object]]:
        counts: dict[str, object] = {}
        yield counts
        argv = [*self.prefix, "--print-stats", "--format=json"]
        stats = json.loads(subprocess.check_output(argv, env=self.variables))
        subprocess.check_output([*self.prefix, "--zero-stats"], env=self.variables)
        counts["hits"] = stats["direct_cache_hit"] + stats["preprocessed_cache_hit"]
        counts["misses"] = stats["cache_miss"]


class Sccache(Plain):
    """The newest sccache on PyPI. Each build has its own server, so that each is measured whole."""

    def __init__(self, work: Path) -> None:
        options = ["--python", sys.executable]
        version = STORE.uv.pins(["sccache"], ["--refresh", *options])["sccache"]
        STORE.uv.install_into(work / "program", [f"sccache=={version}"], options)
        self.about = {"version": version}
        self.prefix = [str(work / "program" / "bin" / "sccache")]
        self._socket = work / "sccache.socket"
        self.variables = {
            "SCCACHE_DIR": str(work / "sccache"),
            "SCCACHE_SERVER_UDS": str(self._socket),
            "SCCACHE_IDLE_TIMEOUT": "0",
        }

    @contextmanager
    def serving(self) -> Iterator[dict[str, object]]:
        counts: dict[str, object] = {}
        env = {"PATH": os.defpath, **self.variables}
        self._socket.unlink(missing_ok=True)
        as_server = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        server = subprocess.Popen(self.prefix, env=env | as_server)
        try:
            while server.poll() is None and not self._socket.exists():
                time.sleep(0.01)
            yield counts
            argv = [*self.prefix, "--show-stats", "--stats-format=json"]
            stats = json.loads(subprocess.check_output(argv, env=env))["stats"]
            counts["hits"] = stats["cache_hits"]["counts"]
            counts["misses"] = stats["cache_misses"]["counts"]
        finally:
            stop = [*self.prefix, "--stop-server"]
            subprocess.run(stop, env=env, stdout=subprocess.DEVNULL, check=False)
            server.wait()


PEERS = {"plain": Plain, "ccache": Ccache, "sccache": Sccache}


def build_cell(source: Path, work: Path, tools: Tools, peer: Plain, env: dict[str, str]) -> dict:
    """Measure one call of the project's backend. Setting up its environment is not measured.

    Every cell has the same paths, down to those of site-packages and Python's headers.
    """
    cell = Workspace(work / "cell")
    remove_tree(cell.root)
    copy_tree(source, cell.source)
    build_system = _build_system(source)
    requirements = [*build_system["requires"], "ninja"]
    if (source / "CMakeLists.txt").is_file():  # gpuwheel does the same.
        requirements.append("cmake")
    venv = _create_venv(cell, tools, requirements)
    _write_compilers(cell, tools, venv, peer)
    variables = tools.gcc.variables(cell) | tools.cuda.variables(cell)
    variables |= {
        "PATH": f"{cell.shim}/bin:{venv.folder}/bin:/usr/bin:/bin",
        "NVCC_CCBIN": str(tools.gcc.cxx),  # This is for the caches' own probes of nvcc.
        "FORCE_CUDA": "1",
    }
    if tools.torch:
        (cell.root / "nvidia").symlink_to(tools.torch.include)
        variables["CPLUS_INCLUDE_PATH"] = str(cell.root / "nvidia")
    variables |= peer.variables | env
    argv = [venv.python, "-c", CALL_BACKEND, build_system["build-backend"]]
    counts: dict[str, object] = {}

    def build() -> None:
        with peer.serving() as served, (work / "peer.log").open("w") as log:
            subprocess.run(argv, cwd=cell.source, env=variables, stdout=log, stderr=log, check=True)
        counts.update(served)

    figures = measure(build)
    if counts and not any(counts.values()):
        raise SystemExit(f"no compiler call went through {peer.prefix[0]}")
    return figures | counts


def _build_system(source: Path) -> dict:
    file = source / "pyproject.toml"
    if not file.exists():
        return SETUPTOOLS
    return SETUPTOOLS | tomllib.loads(file.read_text()).get("build-system", {})


def _create_venv(cell: Workspace, tools: Tools, requirements: list[str]) -> Venv:
    if tools.torch:
        venv = Venv.create(STORE.uv, cell.venv, tools.python, tools.torch.site, tools.torch.stubs)
    else:
        venv = Venv.create(STORE.uv, cell.venv, tools.python)
    venv.install(requirements, [], os.environ)
    return venv


def _write_compilers(cell: Workspace, tools: Tools, venv: Venv, peer: Plain) -> None:
    """Write the scripts that give each Python the same paths, and send compiles to the cache."""
    gcc = tools.gcc
    write_shim(cell.shim, [gcc, tools.cuda])
    (cell.root / "site").symlink_to(venv.site)
    (cell.root / "python").symlink_to(tools.python.include)
    renames = {
        venv.site: cell.root / "site",
        tools.python.include: cell.root / "python",
        cell.shim / "bin" / "gcc": gcc.cxx,
        cell.shim / "bin" / "g++": gcc.cxx,
    }
    compilers = {"gcc": gcc.cc, "g++": gcc.cxx, "c++": gcc.cxx, "nvcc": tools.cuda.nvcc}
    for name, real in compilers.items():
        lines = ["#!/bin/bash"]
        lines += [f'set -- "${{@//"{old}"/{new}}}"' for old, new in renames.items()]
        lines.append(f'[[ " $* " == *" -c "* ]] || exec {shlex.quote(str(real))} "$@"')
        lines.append(f'exec {shlex.join([*peer.prefix, str(real)])} "$@"')
        script = cell.shim / "bin" / name
        script.write_text("\n".join(lines) + "\n")
        script.chmod(0o755)
