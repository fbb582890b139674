"""The work of each row of the benchmark.

Each function gets an empty folder, and returns its figures.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peers
from measure import cpu_so_far, in_sequence, measure
from packaging.requirements import Requirement
from parts import in_parts
from publishing import index_growth
from tools import CUDA_WITHOUT_TORCH, STORE, fetch_tools

from gpuwheel.core.events import FINISHING
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost
from gpuwheel.sources.fetch import fetch

HERE = Path(__file__).parent
PYTHONS = ("3.12", "3.13", "3.10", "3.11", "3.14")
TORCHES = ("2.11", "2.12", "2.13", "2.14")
FOUR_ARCHS = "8.0;8.6;9.0;12.0"
SPLINE = "torch-spline-conv==1.2.2"
SPLINE_FLAGS = ("--arch=9.0", "--env=FORCE_ONLY_CUDA=1")
SPLINE_ENV = {"TORCH_CUDA_ARCH_LIST": "9.0", "FORCE_ONLY_CUDA": "1"}
TORCHSORT = "torchsort==0.1.10"
CUVEC = "cuvec==6.0.1"
XFORMERS = "xformers==0.0.32.post2"

Figures = dict[str, object]


def sdist(requirement: str, work: Path) -> Path:
    return fetch(Requirement(requirement), work / "fetched", STORE.uv)


def gpuwheel(source: Path, work: Path, pythons: str, torches: str | None, *flags: str) -> Figures:
    """Run one `gpuwheel build` with its cache in `work`, after fetching all that it needs.

    For a single cell, `finishing_cpu` is the part of `cpu` that came after the backend's wheel.
    """
    argv = [sys.executable, "-m", "gpuwheel", "build", source, f"--python={pythons}", *flags]
    if torches:
        argv.append(f"--torch={torches}")
        cells = list(itertools.product(pythons.split(","), torches.split(",")))
    else:
        argv.append(f"--cuda={CUDA_WITHOUT_TORCH}")
        cells = [(python, None) for python in pythons.split(",")]
    argv += [f"--cache-dir={work / 'cache'}", f"--out={work / 'out'}", "--explain", "--json"]
    for python, torch in cells:
        fetch_tools(python, torch)
    before_finishing = []

    def build() -> None:
        with (
            (work / "reply.json").open("w") as reply,
            (work / "gpuwheel.log").open("a", buffering=1) as log,
            subprocess.Popen(argv, stdout=reply, stderr=subprocess.PIPE, text=True) as process,
        ):
            for line in process.stderr:
                if line.endswith(f": {FINISHING}\n"):
                    before_finishing.append(cpu_so_far(process.pid))
                log.write(line)
        if process.returncode:
            raise SystemExit(f"the build failed; see {log.name}")

    figures = measure(build)
    if len(cells) == 1:
        figures["finishing_cpu"] = round(figures["cpu"] - before_finishing[0], 1)
    steps = []
    for wheel in json.loads((work / "reply.json").read_text())["wheels"]:
        steps += wheel["explanation"]
    ran = [step["step"] for step in steps if not step["reused"]]
    return {
        **figures,
        "steps": len(steps),
        "ran": len(ran),
        "cicc_ran": sum(step.startswith("cicc") for step in ran),
    }


def peer(
    name: str,
    source: Path,
    work: Path,
    pythons: tuple[str, ...],
    torch: str | None,
    env: dict[str, str],
) -> Figures:
    """Build for each Python in turn with one cache, and return the sum and each cell's figures."""
    builder = peers.PEERS[name](work)
    cells = {}
    for python in pythons:
        cells[python] = peers.build_cell(source, work, fetch_tools(python, torch), builder, env)
    return {**in_sequence(cells.values()), **builder.about, "cells": cells}


def one_cell_plain(work: Path) -> Figures:
    return peer("plain", sdist(SPLINE, work), work, PYTHONS[:1], "2.11", SPLINE_ENV)


def matrix_with_peer(name: str, work: Path) -> Figures:
    return peer(name, sdist(SPLINE, work), work, PYTHONS, "2.11", SPLINE_ENV)


def matrix_with_gpuwheel(work: Path) -> Figures:
    return gpuwheel(sdist(SPLINE, work), work, ",".join(PYTHONS), "2.11", *SPLINE_FLAGS)


def one_more_python(work: Path) -> Figures:
    """The first run is one cold cell, and the second adds a Python."""
    build = partial(gpuwheel, sdist(SPLINE, work), work)
    return {python: build(python, "2.11", *SPLINE_FLAGS) for python in PYTHONS[:2]}


def twenty_cells(work: Path) -> Figures:
    """The twenty torches take 24 GB of disk."""
    return gpuwheel(sdist(SPLINE, work), work, ",".join(PYTHONS), ",".join(TORCHES), *SPLINE_FLAGS)


def four_archs_plain(work: Path) -> Figures:
    env = {"TORCH_CUDA_ARCH_LIST": FOUR_ARCHS}
    return peer("plain", sdist(TORCHSORT, work), work, ("3.12",), "2.11", env)


def four_archs_gpuwheel(work: Path) -> Figures:
    build = partial(gpuwheel, sdist(TORCHSORT, work), work)
    return {python: build(python, "2.11", f"--arch={FOUR_ARCHS}") for python in ("3.12", "3.13")}


def no_torch_plain(work: Path) -> Figures:
    env = {"CMAKE_ARGS": "-DCMAKE_CUDA_ARCHITECTURES=90-real"}
    return peer("plain", sdist(CUVEC, work), work, ("3.12",), None, env)


def no_torch_gpuwheel(work: Path) -> Figures:
    return gpuwheel(sdist(CUVEC, work), work, "3.12", None, "--arch=9.0")


def one_more_torch(work: Path) -> Figures:
    """flash-attn's own sources and flags, with a setup.py that names one kernel file."""
    source = sdist("flash-attn==2.8.3", work)
    shutil.copytree(HERE / "one_flash_kernel", source, dirs_exist_ok=True)
    return {torch: gpuwheel(source, work, "3.12", torch) for torch in ("2.11", "2.12")}


def memory_limit(work: Path) -> Figures:
    flags = (f"--arch={FOUR_ARCHS}", "--jobs=8", "--memory=7G")
    return gpuwheel(sdist(TORCHSORT, work), work, "3.12", "2.11", *flags)


def launcher_cost(work: Path) -> Figures:
    """Time a call that the cache answers: the launcher's start, the keys and the object's copy."""
    argv = [
        sys.executable,
        "-m",
        "gpuwheel",
        "exec",
        HERE / "calls",
        "--python=3.12",
        "--cuda=13.0",
        "--arch=9.0",
    ]
    argv += [f"--cache-dir={work / 'cache'}", "--", "python", "time_calls.py"]
    printed = subprocess.run(argv, check=True, stdout=subprocess.PIPE, env=os.environ).stdout
    return {
        tool: round(1000 * statistics.median(seconds))
        for tool, seconds in json.loads(printed).items()
    }


def checking(work: Path) -> Figures:
    """The best of three runs. The large wheel holds the same libraries ten times."""
    download = [
        "download",
        "--quiet",
        "--no-deps",
        "--platform=manylinux_2_28_x86_64",
        f"--dest={work}",
        XFORMERS,
    ]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    (wheel,) = work.glob("*.whl")
    commands = {
        "gpuwheel": ["gpuwheel", "check", "--waive=false-record", wheel],
        "gpuwheel_ten_times": [
            "gpuwheel",
            "check",
            "--waive=false-record",
            _tenfold(wheel, work / "large"),
        ],
        "auditwheel": ["auditwheel", "show", wheel],
    }
    return {
        name: min((_timed(argv) for _ in range(3)), key=lambda f: f["wall"])
        for name, argv in commands.items()
    }


def _timed(argv: list[object]) -> dict[str, float]:
    start = time.monotonic()
    result = LocalHost().run(Command([sys.executable, "-m", *map(str, argv)]))
    if result.status:
        raise SystemExit(result.output)
    wall = round(time.monotonic() - start, 2)
    return {
        "wall": wall,
        "cpu": round(result.cpu_seconds, 2),
        "peak_mb": round(result.peak_memory / 1e6),
    }


def _tenfold(wheel: Path, folder: Path) -> Path:
    folder.mkdir()
    with (
        zipfile.ZipFile(wheel) as old,
        zipfile.ZipFile(shutil.copy(wheel, folder), "a", zipfile.ZIP_DEFLATED) as new,
    ):
        for copy, name in itertools.product(
            range(9), (name for name in old.namelist() if name.endswith(".so"))
        ):
            with old.open(name) as source, new.open(f"copy{copy}/{name}", "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)
    return folder / wheel.name


ROWS: dict[str, Callable[[Path], Figures]] = {
    "one-cell-plain": one_cell_plain,
    "one-more-python": one_more_python,
    "four-archs-plain": four_archs_plain,
    "four-archs-gpuwheel": four_archs_gpuwheel,
    "no-torch-plain": no_torch_plain,
    "no-torch-gpuwheel": no_torch_gpuwheel,
    "matrix-gpuwheel": matrix_with_gpuwheel,
    "matrix-ccache": partial(matrix_with_peer, "ccache"),
    "matrix-sccache": partial(matrix_with_peer, "sccache"),
    "twenty-cells": twenty_cells,
    "in-parts": in_parts,
    "one-more-torch": one_more_torch,
    "memory-limit": memory_limit,
    "launcher-cost": launcher_cost,
    "checking": checking,
    "index-growth": index_growth,
}
