"""With no `archs` in the settings, a project that has a list of its own keeps it."""

import shutil

import pytest
from support.files import write_files
from support.projects import PROJECTS

from gpuwheel.build.variables import switches
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project

ARCH_VARIABLES = {"TORCH_CUDA_ARCH_LIST", "FLASH_ATTN_CUDA_ARCHS", "CMAKE_ARGS", "CUDAARCHS"}
OWN_LIST = """
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES "87;90a")
endif()
foreach(arch IN LISTS CMAKE_CUDA_ARCHITECTURES)
  if(NOT arch MATCHES "^(87|89|90a)$")
    message(FATAL_ERROR "${arch} is not supported")
  endif()
endforeach()
"""


@pytest.mark.parametrize(
    ("files", "unset"),
    [
        ({"setup.py": 'os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "8.0;9.0")'}, {"TORCH_CUDA_ARCH_LIST"}),
        ({"setup.py": "os.getenv('FLASH_ATTN_CUDA_ARCHS', '80;90')"}, {"FLASH_ATTN_CUDA_ARCHS"}),
        ({"setup.py": 'os.getenv("TORCH_CUDA_ARCH_LIST", "")'}, set()),
        ({"CMakeLists.txt": OWN_LIST}, {"CMAKE_ARGS"}),
        ({"cmake/gpu.cmake": "if(NOT DEFINED ENV{CUDAARCHS})" + OWN_LIST}, {"CMAKE_ARGS", "CUDAARCHS"}),
        ({"CMakeLists.txt": OWN_LIST + "set(CMAKE_CUDA_ARCHITECTURES native)"}, set()),
        ({"CMakeLists.txt": "# set(CMAKE_CUDA_ARCHITECTURES 80)"}, set()),
    ],
)
def test_no_variable_hides_the_list(tmp_path, files, unset):
    (cell,) = make_plan(
        load_settings(None, None, [("test", "python", "3.12"), ("test", "cuda", "13.0")]), Project()
    ).cells
    write_files(tmp_path, files)
    assert ARCH_VARIABLES - switches(cell, tmp_path, archs_were_asked_for=False).keys() == unset
    assert switches(cell, tmp_path, archs_were_asked_for=True).keys() >= ARCH_VARIABLES


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("flags", "sass", "ptx"), [([], ["87", "90a"], ["87", "90a"]), (["--arch=8.9"], ["89"], [])], ids=["own", "asked"]
)
def test_a_cmake_project_that_accepts_only_its_own_plain_numbers(gpuwheel, flags, sass, ptx):
    source = shutil.copytree(PROJECTS / "saxpy", gpuwheel.folder / "source")
    first, rest = (source / "CMakeLists.txt").read_text().split("\n", 1)
    pyproject = """
        build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
        project = { name = "saxpy", version = "1" }
    """
    write_files(source, {"CMakeLists.txt": first + OWN_LIST + rest, "pyproject.toml": pyproject})
    ran = gpuwheel("build", source, "--python=3.12", "--cuda=13.0", *flags, "--json")
    (binary,) = gpuwheel("inspect", ran.json["wheels"][0]["path"], "--json").json["binaries"]
    assert (binary["sass"], binary["ptx"]) == (sass, ptx)
    assert "dropped" not in ran.stderr
