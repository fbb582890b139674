"""The projects that tests build, and the environments that their wheels go into."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.versions import Python
from gpuwheel.hosts.local import LocalHost
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.python.venv import Venv
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.install import TorchSupplier
from support.files import write_files

ROOT = Path(__file__).parents[2]
PROJECTS = ROOT / "tests" / "projects"
TOOLS = Provisioned(ToolStore(tools_dir(), LocalHost()), Platform.current())


def tiny(folder, settings="", files=None):
    """A copy of the project that builds in seconds, for Python 3.12, CUDA 13.0 and sm_90, with more `settings`."""
    shutil.copytree(PROJECTS / "tiny", folder, dirs_exist_ok=True)
    with (folder / "gpuwheel.toml").open("a") as file:
        file.write(settings)
    return write_files(folder, files or {})


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(ending))
        return archive.read(name)


def output_of(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install(folder, *requirements, python="3.12"):
    """A new environment with `requirements` and what they declare. Returns its Python."""
    output_of(find_uv_bin(), "venv", "--python", TOOLS.python(Python.parse(python)).executable, folder)
    output_of(find_uv_bin(), "pip", "install", "--python", folder / "bin" / "python", *requirements)
    return folder / "bin" / "python"


def install_beside_torch(built, folder):
    """Returns a Python with the wheel, and with the torch that the build has already fetched.

    That is PyPI's wheel. Only NVIDIA's libraries, which are gigabytes and need a GPU, are stubs.
    """
    cell = Cell.from_json(json.loads(Path(built["record"]).read_text())["cell"])
    python = TOOLS.python(cell.python)
    torch = TorchSupplier(TOOLS.store, python, None, pytest.fail).provide(cell, None, full=False)
    venv = Venv.create(TOOLS.store.uv, folder, python, torch.site, torch.stubs)
    TOOLS.store.uv.run(["pip", "install", "--no-deps", "--python", venv.python, built["path"]], "installing")
    return venv.python
