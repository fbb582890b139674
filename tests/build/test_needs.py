"""The libraries that a project is sure to need are read from its scripts, and no others."""

import pytest
from support.files import write_files

from gpuwheel.build.needs.survey import survey
from gpuwheel.core.versions import Release
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import Template
from gpuwheel.sources.files import SourceFiles


def needs(folder, files, backend="setuptools.build_meta", **environment):
    write_files(folder, {"pyproject.toml": f'build-system.build-backend = "{backend}"'} | files)
    settings = CellSettings(environment={name: Template(text) for name, text in environment.items()})
    found = survey(SourceFiles(folder), folder, settings, Release((13, 0)))
    static = [f"{name}_static" for name in found.static]
    return " ".join(sorted([*(found.linked | found.included), *static]))


def link(name):
    return f"target_link_libraries(m PRIVATE CUDA::{name})"


CMAKE = {
    link("cublasLt"): "cublas",
    "TARGET_LINK_LIBRARIES (m\n  $<BUILD_INTERFACE:CUDA::cufft> # CUDA::nvrtc\n  -lcurand ${CUDA_cusparse_LIBRARY})": (
        "cufft curand cusparse"
    ),
    f'#[[\n{link("cublas")}\n]]\nmessage("{link("cufft")}")': "",
    "target_link_libraries(m $<$<BOOL:${X}>:CUDA::cublas> CUDA::cudart CUDA::cuda_driver profiler)": "",
    "find_package(NCCL REQUIRED)\nfind_package(CUDNN)": "nccl",
    "find_library(A cudnn REQUIRED)\nfind_library(B nccl)": "cudnn",
    "find_library(A NAMES nccl_static nccl REQUIRED)": "nccl",
    f'option(USE_CUDA "" OFF)\nif(USE_CUDA)\n{link("cublas")}\nendif()': "cublas",
    f'option(X_CUDA_NCCL "" OFF)\nif(X_CUDA_NCCL)\n{link("nccl")}\nelse()\n{link("cufft")}\nendif()': "cufft",
    f'option(FAST "" ON)\nif(FAST AND NOT WIN32)\n{link("cublas")}\nendif()': "cublas",
    f'option(FAST "" ON)\nif(WHO_KNOWS)\nset(FAST OFF)\nendif()\nif(FAST)\n{link("cublas")}\nendif()': "",
    f"if(NCCL_FOUND)\n{link('nccl')}\nelse()\n{link('cufft')}\nendif()": "",
    f"if(TARGET CUDA::nvml)\n{link('nvml')}\nendif()": "",
    f"if(WHO_KNOWS)\nreturn()\nendif()\n{link('cublas')}": "",
    f"if(CUDAToolkit_VERSION VERSION_LESS 12.4)\n{link('cufft')}\nelse()\n{link('nvJitLink')}\nendif()": "nvjitlink",
    f"function(no)\n{link('cufft')}\nendfunction()\nmacro(use x)\n{link('${x}')}\nendmacro()\nuse(curand)": "curand",
    "set(L CUDA::curand)\nif(WHO_KNOWS)\nlist(APPEND L CUDA::cufft)\nendif()\ntarget_link_libraries(m ${L})": "curand",
    "function(again)\nagain()\nendfunction()\nagain()\ninclude(CMakeLists.txt)\nendif()\nif(": "",
    "add_subdirectory(extra)": "cusolver",
    'option(BUILD_TESTS "" OFF)\nif(BUILD_TESTS)\nadd_subdirectory(extra)\nendif()': "",
    "file(GLOB S *.cu)\nadd_library(m ${S})": "curand",
    "add_library(m other.cpp)": "",
}


@pytest.mark.parametrize("text", CMAKE)
def test_cmake(tmp_path, text):
    files = {"CMakeLists.txt": text, "extra/CMakeLists.txt": link("cusolver"), "k.cu": "#include <curand_kernel.h>"}
    assert needs(tmp_path, files, "scikit_build_core.build") == CMAKE[text]


@pytest.mark.parametrize(
    ("arguments", "expected"), [("", "nccl nccl_static"), ("-DWITH_SHARED=ON", "nccl"), ("-DUSE_CUDA:BOOL=OFF", "")]
)
def test_the_settings_decide_cmakes_options(tmp_path, arguments, expected):
    module = "if(WITH_SHARED)\nset(N nccl)\nelse()\nset(N nccl_static)\nendif()\nfind_library(L NAMES ${N} HINTS /x)"
    module += "\nfind_library(OPTIONAL cudnn)"
    files = {"CMakeLists.txt": "if(USE_CUDA)\nfind_package(NCCL REQUIRED)\nendif()", "cmake/FindNCCL.cmake": module}
    assert needs(tmp_path, files, "scikit_build_core.build", CMAKE_ARGS=arguments) == expected


SETUP_PY = {
    "setup(ext_modules=[E(libraries=['cublas', 'm'], extra_link_args=['-lcufft'])], name='nccl')": "cublas cufft",
    "libs = ['curand']\nif os.getenv('WITH_NCCL'):\n libs.append('nccl')\nsetup(e=E(libraries=libs))": "curand",
    "e = E(libraries=['nccl'])\nall = []\nif os.getenv('NCCL'):\n all.append(e)\nsetup(e=all)": "",
    "def f():\n return E(libraries=['nccl'])\ndef g():\n return E(libraries=['cufft'])\nsetup(e=[g()])": "cufft",
    "all = []\nif CUDA_HOME is not None and not SKIP_CUDA_BUILD:\n all += [E(libraries=['cublas'])]\nsetup(e=all)": (
        "cublas"
    ),
    "if CUDA_HOME is None:\n setup(e=E(libraries=['cublas']))": "",
    "found = has_function('f', libraries=['cudnn'])\nsetup(found=found)": "",
    "try:\n setup(e=E(libraries=['cudnn']))\nexcept E:\n pass": "",
    "setup(e=E('m', [os.path.join('src', 'k.cu')]))": "nvml",
    "setup(e=E('m', glob('src/*.cu')))": "nvml",
    "setup(package_data={'m': ['src/k.cu']})": "",
    "def f():\n if not exists('cudnn.h'):\n  return []\n return [E(libraries=['cudnn'])]\nsetup(e=f())": "",
    "all = []\nfor m in ms:\n if not ok(m):\n  continue\n all.append(E(libraries=['nccl']))\nsetup(e=all)": "",
    "setup(e=E(libraries=['nccl'], optional=True))": "",
    "print 'Python 2'": "",
}


@pytest.mark.parametrize("text", SETUP_PY)
def test_setup_py(tmp_path, text):
    assert needs(tmp_path, {"setup.py": text, "src/k.cu": "#include <nvml.h>"}) == SETUP_PY[text]


MESON = {
    "d = dependency('cuda',\n  modules: ['cublas', # 'cufft'\n 'curand'])": "cublas curand",
    "d = dependency('cuda', modules: ['cublas'], required: get_option('blas'))": "",
    "if get_option('use-cuda')\n  a = cc.find_library('cudnn')\nendif": "cudnn",
    "if get_option('nccl')\n  a = cc.find_library('nccl')\nendif\nsubdir('src')": "nvml",
}


@pytest.mark.parametrize("text", MESON)
def test_meson(tmp_path, text):
    files = {"meson.build": text, "src/meson.build": "library('k', 'k.cu')", "src/k.cu": "#include <nvml.h>"}
    assert needs(tmp_path, files, "mesonpy") == MESON[text]


INCLUDES = {
    '#include "inner.h"': "cufft",
    "#ifdef WITH_NCCL\n#include <nccl.h>\n#endif": "",
    "#if __has_include(<nccl.h>)\n#include <nccl.h>\n#endif": "",
    "#if defined(USE_ROCM)\n#include <rccl.h>\n#else\n#  include <nccl.h>\n#endif": "nccl",
    "/*\n#include <nccl.h>\n*/\n// #include <cudnn.h>\n#if 0\n#include <nvml.h>\n#endif": "",
    "#include <nvtx3/nvToolsExt.h>": "",  # The project has its own copy.
}


@pytest.mark.parametrize("text", INCLUDES)
def test_includes(tmp_path, text):
    files = {
        "setup.py": "setup(e=E('m', ['k.cu']))",
        "k.cu": text,
        "include/inner.h": '#ifndef INNER\n#define INNER\n#include "inner.h"\n#include <cufft.h>\n#endif',
        "third_party/nvtx3/nvToolsExt.h": "",
        "unused.cu": "#include <cudnn.h>",
    }
    assert needs(tmp_path, files) == INCLUDES[text]
