"""The projects that tests build, and the environments that their wheels go into."""

import shutil
import subprocess
import zipfile
from pathlib import Path

from uv import find_uv_bin

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python
from gpuwheel.hosts.local import LocalHost
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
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
