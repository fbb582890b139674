"""Which switch gpuwheel would turn on, read from a project's files."""

import pytest
from support.files import write_files

from gpuwheel.build.switches.choice import clear_switches, find_switches, is_already_set
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.probes import find_probe
from gpuwheel.build.switches.simd import dropped_instructions
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.sources.fetch import fetch
from gpuwheel.sources.location import parse_location

KERNEL = "__global__ void k() {}"
SCIKIT_BUILD = 'build-system.build-backend = "scikit_build_core.build"\n'
USE_CUDA = 'option(USE_CUDA "" OFF)\n'
EXPERIMENT = 'option(USE_CUDA "(EXPERIMENTAL)" OFF)\noption(USE_GPU "" OFF)\n'
GUARD = 'option({0} "" OFF)\nif({0})\nset(A 1)\nenable_language(CUDA)\nendif()'
HAS_FLAG = 'def has_flag(flag, name): return flag in sys.argv or os.environ.get(name, "0") == "1"\n'


def chosen(folder, toolkit="cuda", users=None):
    files = ProjectFiles(folder, folder)
    switches = find_switches(files, toolkit)
    is_set = [switch for switch in switches if is_already_set(switch, files, users or {})]
    return " ".join(f"{switch.kind}:{switch}" for switch in clear_switches(switches, is_set))


def cmake(text, pyproject="", **more):
    return {"CMakeLists.txt": text, "pyproject.toml": SCIKIT_BUILD + pyproject, **more}


def meson(text, name="meson.options"):
    return {name: text, "pyproject.toml": 'build-system.build-backend = "mesonpy"'}


def setup(text, **more):
    return {"setup.py": text, **more}


CASES = {
    "an option": (cmake(USE_CUDA + 'option(CUDA_DEBUG "" OFF)\noption(USE_GPU "" OFF)'), "cmake:USE_CUDA=ON"),
    "no default, on several lines": (cmake('OPTION (\n  My_ENABLE_CUDA\n  "On (or off) # here"\n)'), "cmake:My_ENABLE_CUDA=ON"),
    "a dependent option": (cmake('cmake_dependent_option(WITH_CUDA "" OFF "NOT APPLE" OFF)'), "cmake:WITH_CUDA=ON"),
    "the project's macro": (cmake('tvm_option(USE_CUDA "" OFF)'), "cmake:USE_CUDA=ON"),
    "a cache variable": (cmake('set(X_CUDA_SUPPORT OFF CACHE BOOL "")'), "cmake:X_CUDA_SUPPORT=ON"),
    "a variable that is only tested": (cmake("if(CUDA_FOUND AND WITH_CUDA)\nendif()"), "cmake:WITH_CUDA=ON"),
    "a result that is tested": (cmake("set(WITH_CUDA ${CUDA_FOUND})\nif(WITH_CUDA)\nendif()"), ""),
    "a backend": (cmake('set(BACKEND cpu CACHE STRING "")\nif(${BACKEND} STREQUAL "cuda")'), "cmake:BACKEND=cuda"),
    "CMake reads a variable": (cmake('if("$ENV{X_USE_CUDA}" STREQUAL "yes")'), "variable:X_USE_CUDA=yes"),
    "an inverted option": (cmake('option(DISABLE_CUDA "" ON)'), "cmake:DISABLE_CUDA=OFF"),
    "an inverted option that is off": (cmake('option(CPU_ONLY "" OFF)'), ""),
    "one that is on already": (cmake('option(USE_CUDA "" ON)\noption(USE_GPU "" OFF)'), ""),
    "comments": (cmake(f"# {USE_CUDA}#[[\n{USE_CUDA}]]"), ""),
    "details": (cmake('option(BUILD_CUDA_TESTS "")\noption(USE_STATIC_CUDA "")\noption(TEST_CUDA "")'), ""),
    "a deprecated one": (cmake(USE_CUDA + 'option(OLD_CUDA "Deprecated" OFF)'), "cmake:USE_CUDA=ON"),
    "an experimental one": (cmake(EXPERIMENT + 'option(USE_CUDA_LTO "" OFF)'), "cmake:USE_CUDA=ON"),
    "an experimental one with a rival": (cmake(EXPERIMENT + GUARD.format("USE_CUDA_GP")), ""),
    "an experimental one with tests": (cmake(EXPERIMENT + GUARD.format("CUDA_TESTS")), "cmake:USE_CUDA=ON"),
    "a finished one with a rival": (cmake(USE_CUDA + GUARD.format("USE_CUDA_GP")), "cmake:USE_CUDA=ON"),
    "OpenCL": (cmake('option(USE_GPU "Use OpenCL" OFF)'), ""),
    "two alike": (cmake('option(A_USE_CUDA "")\noption(B_USE_CUDA "")'), ""),
    "two side by side": (cmake("", **{"a/CMakeLists.txt": USE_CUDA, "b/c/CMakeLists.txt": 'option(B_CUDA "")'}), ""),
    "the outer one": (cmake("", **{"cmake/o.cmake": USE_CUDA, "b/CMakeLists.txt": 'option(B_CUDA "")'}), "cmake:USE_CUDA=ON"),
    "a library without kernels": (cmake("", **{"third_party/b/CMakeLists.txt": USE_CUDA}), ""),
    "an example": (cmake("", **{"examples/CMakeLists.txt": USE_CUDA}), ""),
    "pyproject.toml sets it": (cmake(USE_CUDA, 'tool.scikit-build.cmake.args = ["-DUSE_CUDA=OFF"]'), ""),
    "pyproject.toml reads a variable": (cmake(USE_CUDA, 'tool.scikit-build.cmake.define.USE_CUDA = { env = "X_CUDA", default = "OFF" }'), "variable:X_CUDA=ON"),
    "CMake is not used": (setup("setup()", **{"CMakeLists.txt": USE_CUDA}), ""),
    "setup.py runs CMake": (setup('run(["cmake", "."])', **{"CMakeLists.txt": USE_CUDA}), "cmake:USE_CUDA=ON"),
    "setup.py sets the option": (setup('run(["cmake", "-DUSE_CUDA=" + os.getenv("X_GPU", "OFF")])', **{"CMakeLists.txt": USE_CUDA}), "variable:X_GPU=ON"),
    "a boolean": (meson("option('with-cuda', type: 'boolean', value: false)"), "meson:with-cuda=true"),
    "a boolean's default": (meson("option('cuda', type: 'boolean')"), ""),
    "a feature": (meson("option(\n'cuda', # a )\ntype : 'feature', description: 'b )')", "meson_options.txt"), "meson:cuda=enabled"),
    "a combo": (meson("option('backend', type: 'combo', choices: ['cpu', 'cuda'])"), "meson:backend=cuda"),
    "a subproject": ({**meson("option('cuda', type: 'feature')", "subprojects/s/meson.options"), "subprojects/s/k.cu": KERNEL}, "meson:s:cuda=enabled"),
    "compared with 1": (setup('os.environ.get("X_USE_CUDA", "0") == "1"'), "variable:X_USE_CUDA=1"),
    "compared with a word": (setup('os.getenv("WITH_CUDA", "").lower() in ("yes", "true")'), "variable:WITH_CUDA=yes"),
    "compared later": (setup('on = getenv("X_CUDA")\nif on == "TRUE": pass'), "variable:X_CUDA=TRUE"),
    "spelled like its default": (setup('flag(os.getenv("X_CUDA", "False"))'), "variable:X_CUDA=True"),
    "only looked for": (setup('"BUILD_CUDA_EXT" in os.environ'), "variable:BUILD_CUDA_EXT=1"),
    "a path": (setup('os.getenv("CUDA"), os.getenv("CUDA_HOME"), os.getenv("X_CUDA_ARCHS")'), ""),
    "skipped by default": (setup('os.getenv("SKIP_CUDA_BUILD", "1") == "1"'), "variable:SKIP_CUDA_BUILD=0"),
    "gpuwheel always sets it": (setup('os.getenv("FORCE_CUDA", "0") == "1"'), ""),
    "an imported getter": (setup('from tools.env import flag\nflag("USE_CUDA")', **{"tools/env.py": "def flag(name): return os.getenv(name)"}), "variable:USE_CUDA=1"),
    "a getter's second parameter": (setup(HAS_FLAG + 'has_flag("--cuda", "X_CUDA_EXT")'), "variable:X_CUDA_EXT=1"),
    "a getter's keyword": (setup(HAS_FLAG + 'has_flag(name="X_CUDA", flag="USE_CUDA")'), "variable:X_CUDA=1"),
    "a getter that defaults to on": (setup('def f(a, b): return os.getenv(b, "1")\nf("--cuda", "USE_CUDA")'), ""),
    "a method": (setup('def flag(self, name): return os.getenv(name)\nenv.flag("USE_CUDA")'), "variable:USE_CUDA=1"),
    "a dictionary's method": (setup('def get(self, name): return os.getenv(name)\n{}.get("USE_CUDA")'), ""),
    "one for the C++ half": (setup(HAS_FLAG + 'has_flag("", "X_CPP_EXT"), has_flag("", "X_CUDA_EXT"), has_flag("", "X_ALL_CONTRIB_EXT")'), "variable:X_CUDA_EXT=1 variable:X_CPP_EXT=1"),
    "a module that is not imported": (setup("", **{"other.py": 'os.getenv("USE_CUDA")'}), ""),
    "a backend of its own": ({"pyproject.toml": 'build-system = { build-backend = "b", backend-path = ["x"] }', "x/b.py": 'os.getenv("USE_CUDA")'}, "variable:USE_CUDA=1"),
    "two that belong together": (setup('os.getenv("X_BUILD_OPS")\nos.getenv("X_DEVICE") == "cuda"'), "variable:X_DEVICE=cuda variable:X_BUILD_OPS=1"),
    "a script that is not Python": (setup("print 'USE_CUDA'"), ""),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_clear_switch(tmp_path, case):
    files, expected = CASES[case]
    assert chosen(write_files(tmp_path, {"k.cu": KERNEL, **files})) == expected


@pytest.mark.parametrize(
    "users",
    [
        {"CMAKE_ARGS": "-DA=1 -DUSE_CUDA:BOOL=OFF"},
        {"cmake.define.USE_CUDA": "OFF"},
        {"SKBUILD_CMAKE_DEFINE": "A=1;USE_CUDA=OFF"},
        {"USE_CUDA": "0"},
    ],
)
def test_the_users_choice_stands_and_no_other_switch_takes_its_place(tmp_path, users):
    write_files(tmp_path, {"k.cu": KERNEL, **cmake(USE_CUDA + 'option(USE_GPU "" OFF)')})
    assert chosen(tmp_path, users=users) == ""
    assert chosen(tmp_path, users={"CMAKE_ARGS": "-DUSE_CUDA_LTO=ON -DUSE_GPU=OFF"}) == "cmake:USE_CUDA=ON"


def test_a_rocm_cell_has_its_own_switch(tmp_path):
    write_files(tmp_path, {"k.cu": KERNEL, **cmake(USE_CUDA + 'option(USE_GPU "" OFF)')})
    assert chosen(tmp_path, "rocm") == ""
    write_files(tmp_path, cmake(USE_CUDA + 'option(USE_HIP "" OFF)'))
    assert chosen(tmp_path, "rocm") == "cmake:USE_HIP=ON"


def test_kernel_sources_are_those_with_kernels_that_are_meant_for_the_wheel(tmp_path):
    sources = {"a.cu": '#include "x/a.h"', "x/a.h": KERNEL, "host.cu": "#include <cuda.h>", "tests/t.cu": KERNEL}
    write_files(tmp_path, sources | {"b.cpp": KERNEL, "text.cpp": f'// {KERNEL}\nauto s = "{KERNEL}";'})
    assert list(map(str, ProjectFiles(tmp_path, tmp_path).kernel_sources())) == ["a.cu", "b.cpp"]


@pytest.mark.parametrize(
    ("files", "probe"),
    [
        (setup("torch.cuda.is_available()"), ""),
        (setup("import gpu", **{"gpu.py": "torch.cuda.is_available()"}), "gpu.py"),
        (setup('run(["nvidia-smi", "-L"])'), "setup.py"),
        (cmake("execute_process(COMMAND nvidia-smi -L)"), "CMakeLists.txt"),
        (cmake("# See nvidia-smi."), ""),
    ],
)
def test_a_probe_that_gets_no_answer_by_default(tmp_path, files, probe):
    write_files(tmp_path, files)
    assert find_probe(ProjectFiles(tmp_path, tmp_path)) == probe


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("", ["X_AVX", "X_AVX2"]),
        ("CMAKE_ARGS=-DX_NATIVE=OFF -DX_AVX512=ON", ["X_AVX", "X_AVX2"]),
        ("CMAKE_ARGS=-DX_NATIVE=on", []),
        ("cmake.define.X_AVX2=OFF", []),
        (repr({"define": {"X_AVX": False}}), []),
    ],
)
def test_instructions_come_back_unless_someone_has_chosen(tmp_path, given, names):
    options = 'option(X_NATIVE "" ${N})\noption(X_AVX "" ${I})\noption(X_AVX2 "" ${I})\noption(X_AVX512 "" OFF)\n'
    write_files(tmp_path, cmake(options + "if(DEFINED ENV{SOURCE_DATE_EPOCH})"))
    assert dropped_instructions(ProjectFiles(tmp_path, tmp_path), [given]) == names
    write_files(tmp_path, cmake(options))
    assert dropped_instructions(ProjectFiles(tmp_path, tmp_path), [given]) == []


GGML = ["GGML_SSE42", "GGML_AVX", "GGML_AVX2", "GGML_BMI2", "GGML_FMA", "GGML_F16C"]
# Each has its switches for CUDA and for ROCm, and the instructions that it would drop.
PUBLISHED = {
    "xgboost==3.4.1": ("cmake:USE_CUDA=ON", "", []),
    "lightgbm==4.7.0": ("cmake:USE_CUDA=ON", "cmake:USE_ROCM=ON", []),
    "llama-cpp-python==0.3.36": ("cmake:GGML_CUDA=ON", "cmake:GGML_HIP=ON", GGML),
    "pywhispercpp==1.5.1": ("cmake:GGML_CUDA=ON", "cmake:GGML_HIP=ON", GGML),
    "stable-diffusion-cpp-python==0.4.7": ("cmake:SD_CUDA=ON", "cmake:SD_HIPBLAS=ON", GGML),
    "chatglm-cpp==0.4.2": ("cmake:GGML_CUDA=ON", "cmake:GGML_HIPBLAS=ON", []),
    "ctransformers==0.2.27": ("cmake:CT_CUBLAS=ON", "cmake:CT_HIPBLAS=ON", []),
    "gpboost==1.8.0": ("", "", []),
    "deepspeed==0.19.8": ("variable:DS_ACCELERATOR=cuda variable:DS_BUILD_OPS=1", "variable:DS_BUILD_OPS=1", []),
    "colossalai==0.5.0": ("variable:BUILD_EXT=1", "variable:BUILD_EXT=1", []),
    "horovod==0.28.1": ("variable:HOROVOD_GPU=CUDA", "variable:HOROVOD_GPU=ROCM", []),
    "qiskit-aer==0.18.4": ("variable:AER_THRUST_BACKEND=CUDA", "variable:AER_THRUST_BACKEND=ROCM", []),
    "qulacs==0.6.14": ("variable:USE_GPU=1", "variable:USE_HIP=1", []),
    # These find CUDA by themselves, have it on already, or have no kernels.
    "cufinufft==2.5.1": ("", "", []),
    "cuvec==6.0.1": ("", "", []),
    "implicit==0.7.3": ("", "", []),
    "pyscamp==4.0.3": ("", "", []),
    "mmcv==2.2.0": ("", "", []),
    "torch-cluster==1.6.3": ("", "", []),
    "mamba-ssm==2.3.2.post1": ("", "", []),
    "pycuda==2026.1": ("", "", []),
    "transformer-engine-torch==2.20.2": ("", "", []),
}


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("requirement", PUBLISHED)
def test_the_switches_of_a_published_sdist(tmp_path, requirement):
    folder = fetch(parse_location(requirement, tmp_path), tmp_path, Uv(LocalHost(), tools_dir() / "uv"))
    instructions = dropped_instructions(ProjectFiles(folder, folder), [])
    assert (chosen(folder), chosen(folder, "rocm"), instructions) == PUBLISHED[requirement]
