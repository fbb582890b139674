"""Dropping a torch frees its disk. The torches are small ones, on an index on loopback."""

import subprocess
import sys
from dataclasses import replace

import pytest
from support.files import write_wheel
from support.servers import serving

from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Python, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.drop import drop_torch, drops_torches
from gpuwheel.toolchain.torch.install import torch_title

CU130 = Accelerator.parse("13.0")
CELL = Cell(Python(12), Torch.parse("2.11"), CU130, None, Platform.LINUX_X86_64, torch_build=CU130)
OTHER_PYTHON = replace(CELL, python=Python(13))
OTHER_TORCH = replace(CELL, torch=Torch.parse("2.12"))
PACKAGES = ["nvidia_cublas", "sympy", "torch", "triton"]

ANOTHER_RUN = """
import pathlib, sys
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.store import ToolStore
ToolStore(pathlib.Path(sys.argv[1]), LocalHost()).provide(sys.argv[2], [], None, is_held=True)
print("holding", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_DROP_TORCHES", "1")
    return ToolStore(tmp_path / "tools", LocalHost())


@pytest.fixture
def fetch(tmp_path, store):
    for name in PACKAGES:
        folder = tmp_path / "index" / name.replace("_", "-")
        write_wheel(folder, f"{name}-1-py3-none-any.whl", {f"{name}.so": f"code of {name}"})

    def install(folder):
        store.uv.install_into(folder, PACKAGES, [f"--index={index.url}"])
        return PACKAGES

    with serving(tmp_path / "index") as index:
        yield lambda cell: store.provide(torch_title(cell), [], install, is_held=True).folder


def packages_in(folder):
    """Return the packages whose code lies anywhere below `folder`, under any name."""
    contents = {path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return [name for name in PACKAGES if f"code of {name}".encode() in contents]


def test_the_last_use_leaves_no_copy_of_torch_or_its_libraries(store, fetch):
    fetch(CELL)
    assert packages_in(store.uv.cache) == PACKAGES
    drop_torch(store, CELL, [OTHER_TORCH])
    assert packages_in(store.root) == ["sympy"]
    assert packages_in(fetch(CELL)) == PACKAGES


def test_the_libraries_stay_for_another_python(store, fetch):
    fetch(CELL)
    drop_torch(store, CELL, [OTHER_PYTHON])
    assert packages_in(store.root) == ["nvidia_cublas", "sympy", "triton"]


def test_other_torches_stay_whole(store, fetch, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    free_threaded = replace(CELL, python=Python.parse("3.13t"))
    others = [fetch(cell) for cell in (CELL, free_threaded, OTHER_TORCH)]
    dropped = fetch(OTHER_PYTHON)
    drop_torch(store, OTHER_PYTHON, [])
    assert not dropped.exists()
    assert [packages_in(folder) for folder in others] == [PACKAGES] * 3


@pytest.mark.parametrize(
    ("variables", "remaining"),
    [
        ({"GPUWHEEL_DROP_TORCHES": ""}, []),
        ({"UV_OFFLINE": "1"}, []),
        ({}, [replace(CELL, cxx11_abi=False)]),
    ],
)
def test_nothing_goes_unasked_offline_or_early(store, fetch, monkeypatch, variables, remaining):
    folder = fetch(CELL)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    drop_torch(store, CELL, remaining)
    assert packages_in(folder) == packages_in(store.uv.cache) == PACKAGES


def test_a_torch_stays_until_another_run_that_uses_it_has_ended(store, fetch):
    folder = fetch(CELL)
    command = [sys.executable, "-c", ANOTHER_RUN, store.root, torch_title(CELL)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "holding\n"
        drop_torch(store, CELL, [])
        assert packages_in(folder) == PACKAGES
        run.kill()
    drop_torch(store, CELL, [])
    assert not folder.exists()


def test_the_variable_is_read_as_people_type_it(monkeypatch):
    for text, meaning in {"1": True, " True ": True, "0": False, "OFF": False}.items():
        monkeypatch.setenv("GPUWHEEL_DROP_TORCHES", text)
        assert drops_torches() is meaning
    monkeypatch.setenv("GPUWHEEL_DROP_TORCHES", "2.11")
    with pytest.raises(UsageError, match=r"takes 1 or 0, not '2\.11'"):
        drops_torches()
