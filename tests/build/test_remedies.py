"""A build is tried again only with what is certain to help, and the next one starts with that."""

import re
from pathlib import Path

import pytest
from support.failed_try import remedy_for
from support.files import write_files
from support.projects import install, member, output_of, tiny

from gpuwheel.build.remedies.memory import source_digest
from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.sources.files import SourceFiles

NO_NCCL = """\
CMake Error at /usr/share/cmake/Modules/FindPackageHandleStandardArgs.cmake:290 (message):
  Could NOT find NCCL (missing: NCCL_INCLUDE_DIR NCCL_LIBRARY)
Call Stack (most recent call first):
"""
NO_TARGET = """\
CMake Error at cudnn/CMakeLists.txt:9 (target_link_libraries):
  Target "m" links to:

    CUDA::{}

  but the target was not found.  Possible reasons include:
"""
NO_HEADER = "a.cu:1:10: fatal error: cublas_v2.h: No such file or directory"
# A failed build's output, and the libraries to fetch.
FETCHED = {
    NO_NCCL: "nccl",
    NO_TARGET.format("cublasLt"): "cublas",
    NO_TARGET.format("nvtx3"): "nvtx",
    NO_TARGET.format("cudart"): "",
    "CMake Error at x:7 (find_library):\n  Could not find CUDNN_LIB using the following names: cudnn": "cudnn",
    "CMake Error at CMakeLists.txt:7 (message):\n  cuDNN not found, set CUDNN_ROOT": "cudnn",
    "CMake Error: variables are set to NOTFOUND.\nPlease set them:\nCUDA_curand_LIBRARY (ADVANCED)\n": "curand",
    "../meson.build:3:4: ERROR: Couldn't find requested CUDA module 'cufft'": "cufft",
    "../meson.build:3:4: ERROR: C++ shared or static library 'cudnn' not found": "cudnn",
    "../meson.build:3:4: ERROR: C++ header 'nccl.h' not found": "nccl",
    "RuntimeError: Unable to locate libcudnn.so": "cudnn",
    "ninja: error: '/cuda/lib64/libcusparse.so', needed by 'm.so', missing": "cusparse",
    "/tmp/probe.c:1:1: error: no such thing\nx86_64-ld: cannot find -lcurand: No such file": "curand",
    NO_HEADER: "cublas",
    f"probe.c:1:10: fatal error: omp.h: No such file\n{NO_TARGET.format('cufft')}": "cufft",
    f"/tmp/x/own.cu:3:1: error: a probe\n{NO_HEADER}": "cublas",
    'CMake Error at x:1 (get_target_property):\n  called with non-existent target "CUDA::curand"': "curand",
    # These fail for another reason, or would fail in the same way.
    f"{NO_HEADER}\nsrc/own.cu(3): error: expected a declaration": "",
    "-- Could NOT find NCCL (missing: NCCL_LIBRARY)\nCMake Error at x.cmake:1 (message):\n  Could NOT find Boost": "",
    'CMake Error at x.cmake:1:\n  Could not find a package configuration file provided by "cudnn"': "",
    "-- Linking CUDA::cublas\nerror: the flux capacitor was not found": "",
    "ld: cannot find -lprofiler": "",
    # These miss a Python package, or name the library only as the reason for something else.
    "ModuleNotFoundError: No module named 'cudnn'": "",
    "ModuleNotFoundError: No module named 'nvidia.nccl'": "",
    "importlib.metadata.PackageNotFoundError: No package metadata was found for nvtx": "",
    "ImportError: the Python package nvtx is required": "",
    "FileNotFoundError: [Errno 2] No such file or directory: 'nccl_ops.cu'": "",
    "RuntimeError: CUDA 12.4 or newer is required to build the NCCL backend": "",
    "RuntimeError: To build with NCCL, MPI is required": "",
    "RuntimeError: cuDNN is required to build the NCCL backend": "cudnn",
    "RuntimeError: Could not find the headers for NCCL": "nccl",
    "FileNotFoundError: [Errno 2] No such file or directory: 'libcudnn.so'": "cudnn",
}


@pytest.mark.parametrize("output", FETCHED)
def test_a_library_is_fetched_only_if_its_lack_stopped_the_build(tmp_path, output):
    added = remedy_for(tmp_path, output, source={"src/own.cu": ""})
    assert added == (Remedies(libraries=(FETCHED[output],)) if FETCHED[output] else None)


@pytest.mark.parametrize("why", [{"libraries": ("cublas",)}, {"is_locked": True}, {"toolchain": "system"}])
def test_no_library_is_fetched_that_the_toolkit_cannot_gain(tmp_path, why):
    assert remedy_for(tmp_path, NO_HEADER, **why) is None


@pytest.mark.parametrize(
    ("output", "source", "toolkit", "static"),
    [
        (NO_NCCL, {"FindNCCL.cmake": "set(NAME nccl_static)"}, ["lib/libnccl.so"], "nccl"),
        (NO_NCCL, {"FindNCCL.cmake": "set(NAME nccl)"}, ["lib/libnccl.so"], ""),
        (NO_TARGET.format("cufft_static"), {}, ["lib/libcufft.so"], "cufft"),
        (NO_TARGET.format("cufft_static"), {}, ["lib/libcufft_static.a"], ""),
        (NO_TARGET.format("cufft_static"), {"k.cu": "cufftXtSetCallback(plan);"}, ["lib/libcufft.so"], ""),
    ],
)
def test_a_shared_library_stands_in_for_a_static_one(tmp_path, output, source, toolkit, static):
    added = remedy_for(tmp_path, output, libraries=("cufft", "nccl"), source=source, toolkit=toolkit)
    assert added == (Remedies(shared_for_static=(static,)) if static else None)


def test_a_full_torch_is_fetched_only_for_the_import_that_failed(tmp_path):
    error = "ModuleNotFoundError: No module named 'triton'"
    assert remedy_for(tmp_path, error, has_torch=True) == Remedies(full_torch=True)
    warned = "warning: No module named 'triton'\nValueError: something else"
    assert remedy_for(tmp_path, warned, has_torch=True) is None


@pytest.mark.parametrize(
    ("changed", "is_same", "is_same_for_all_code"),
    [
        ({"README.md": "new"}, True, True),
        ({"k.cu": "#if A\n#include <nccl.h>\n#endif\nint two;"}, True, False),
        ({"k.cu": "#if B\n#include <nccl.h>\n#endif\nint one;"}, False, False),
        ({"k.cu": "#if A\n/*\n#include <nccl.h>\n*/\n#endif\nint one;"}, False, False),
        ({"setup.py": "new"}, False, False),
        ({"nccl.h": ""}, False, False),
    ],
)
def test_a_remedy_is_forgotten_when_its_cause_may_be_gone(tmp_path, changed, is_same, is_same_for_all_code):
    def digests():
        return [source_digest(SourceFiles(tmp_path), with_all_code=value) for value in (False, True)]

    write_files(tmp_path, {"k.cu": "#if A\n#include <nccl.h>\n#endif\nint one;", "setup.py": "", "README.md": ""})
    before = digests()
    write_files(tmp_path, changed)
    assert [old == new for old, new in zip(before, digests(), strict=True)] == [is_same, is_same_for_all_code]


def build(gpuwheel, *flags):
    ran = gpuwheel("build", "project", "--json", *flags)
    (wheel,) = ran.json["wheels"]
    return wheel, ran.stderr


@pytest.mark.compiler
def test_remedies_are_remembered_and_change_no_byte(gpuwheel):
    project = tiny(gpuwheel.folder / "project")
    module = (project / "module.cpp").read_text()
    # No script shows that the macro is set, so only a failure can tell.
    kernel = "#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__\n#include <nvrtc.h>\n#endif\n" + (project / "kernel.cu").read_text()
    write_files(project, {"kernel.cu": kernel, "module.cpp": f"{module}#include <cuda/std/cstdint>\n"})
    first, said = build(gpuwheel)
    assert "trying again with cuda-libraries = ['nvrtc']" in said
    assert "trying again with the toolkit's include/cccl" in said

    again, said = build(gpuwheel)
    assert ("trying again" in said, "as the last build had to" in said) == (False, True)
    assert again["sha256"] == first["sha256"]
    script = 'test -f "$CUDA_HOME/include/nvrtc.h" && echo "#include <cuda/std/version>" | g++ -xc++ -E -o /dev/null -'
    gpuwheel("exec", "--", "sh", "-c", script, cwd=project)
    locked, _ = build(gpuwheel, "--locked", first["record"], "--out=locked")
    assert locked["sha256"] == first["sha256"]

    write_files(project, {"kernel.cu": kernel.partition("#endif\n")[2], "module.cpp": module})
    plain, said = build(gpuwheel)
    assert "building with" not in said
    assert "nvrtc" not in Path(plain["record"]).read_text()


STATIC = """
cmake_minimum_required(VERSION 3.26)
project(m LANGUAGES CXX CUDA)
find_package(Python REQUIRED COMPONENTS Development.Module)
find_library(RTC nvrtc_static REQUIRED)
python_add_library(m MODULE WITH_SOABI m.cpp k.cu)
set_target_properties(m PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES 70)
target_include_directories(m PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(m PRIVATE ${RTC})
install(TARGETS m DESTINATION .)
"""
MODULE = """
#include <Python.h>
#include <nvrtc.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "m", nvrtcGetErrorString(NVRTC_SUCCESS)};
PyMODINIT_FUNC PyInit_m() { return PyModule_Create(&module); }
"""


PYPROJECT = """
build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
project = { name = "m", version = "1" }
"""
ONLY_WITH_NVRTC = """
cmake_minimum_required(VERSION 3.26)
project(m LANGUAGES C CUDA)
find_path(RTC nvrtc.h NO_CMAKE_SYSTEM_PATH)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NVRTC REQUIRED_VARS RTC)
add_library(m SHARED m.c)
if(NVRTC_FOUND)
  target_sources(m PRIVATE k.cu)
endif()
install(TARGETS m DESTINATION .)
"""


@pytest.mark.slow
@pytest.mark.compiler
def test_a_library_without_which_a_project_leaves_out_its_kernels_is_fetched(gpuwheel, tmp_path):
    files = {"pyproject.toml": PYPROJECT, "CMakeLists.txt": ONLY_WITH_NVRTC, "m.c": ""}
    write_files(tmp_path / "project", files | {"k.cu": "__global__ void k() {}"})
    _, said = build(gpuwheel, "--python=3.12", "--cuda=13.0", "--arch=9.0")
    assert "trying again with cuda-libraries = ['nvrtc']" in said


@pytest.mark.compiler
def test_a_static_library_and_a_retired_target_need_no_second_try(gpuwheel, tmp_path):
    # CMake tries its compiler with the targets that are set before project().
    script = STATIC.replace("project(", "set(CMAKE_CUDA_ARCHITECTURES 53)\nproject(")
    files = {"pyproject.toml": PYPROJECT, "CMakeLists.txt": script, "m.cpp": MODULE, "k.cu": "__global__ void k() {}"}
    write_files(tmp_path / "project", files)
    wheel, said = build(gpuwheel, "--python=3.12", "--cuda=13.0", "--arch=9.0")
    assert "trying again" not in said
    assert "cuda-libraries = ['nvrtc'], and libnvrtc.so in place of libnvrtc_static.a" in said
    assert re.search("replaced targets that this toolkit lacks, .*70, with sm_90", said)
    assert b"Requires-Dist: nvidia-cuda-nvrtc" in member(wheel["path"], "METADATA")
    assert output_of(install(tmp_path / "env", wheel["path"]), "-c", "import m; print(m.__doc__)") == "NVRTC_SUCCESS"
