"""The advice for something that a build did not find depends on why it is missing."""

import re

import pytest
from support.files import write_files
from support.projects import tiny

from gpuwheel.build.advice import headers
from gpuwheel.build.advice.scene import Scene
from gpuwheel.build.diagnose import diagnose
from gpuwheel.core.versions import Python
from gpuwheel.sources.files import SourceFiles

SDIST = {"PKG-INFO": ""}
SUBMODULE = {".gitmodules": '[submodule "x"]\n\tpath = third_party/cutlass\n'}
TOOLS = [
    "cuda/cuda_runtime.h",
    "cuda/cccl/thrust/sort.h",
    "cuda/cccl/cuda/std/detail/config.h",
    "torch/ATen/cuda/CUDAGeneratorImpl.h",
    "site/numpy/__init__.py",
    "site/setuptools/__init__.py",
    "site/cmake/__init__.py",
    "machine/zlib.h",
    "machine/acme.h",
]


@pytest.fixture
def advice(tmp_path, monkeypatch):
    write_files(tmp_path, dict.fromkeys(TOOLS, ""))
    monkeypatch.setattr(headers, "_MACHINE_FOLDERS", [tmp_path / "machine"])

    def advise(error, files):
        root = write_files(tmp_path / "source", files)
        scene = Scene(SourceFiles(root), root, Python(12), tmp_path / "cuda", tmp_path / "torch", [tmp_path / "site"])
        return diagnose(error, scene).fix

    return advise


@pytest.mark.parametrize(
    ("include", "files", "expected"),
    [
        ("<cuda_runtime.h>", {}, 'CPATH = "{cuda_home}/include"'),
        ("<thrust/sort.h>", {}, 'CPATH = "{cuda_home}/include/cccl"'),
        ("<thrust/gone.h>", {}, "another CUDA version"),
        ("<nccl.h>", {}, "NVIDIA's nccl"),
        ("<helper_cuda.h>", {}, "cuda-samples"),
        ("<ATen/CUDAGeneratorImpl.h>", {}, "has it as ATen/cuda/CUDAGeneratorImpl.h"),
        ("<ATen/cuda/CUDAGeneratorImpl.h>", {}, "without torch's include folders"),
        ("<THC/THC.h>", {}, "removed the TH and THC"),
        ('"lib/util.h"', {"csrc/include/lib/util.h": ""}, 'CPATH = "{project}/csrc/include"'),
        ('"util.h"', {"a/util.h": "", "b/util.h": ""}, "has a/util.h, b/util.h"),
        ('"config.h"', {"config.h.in": "", "third_party/z/config.h": ""}, "made from config.h.in"),
        ("<cutlass/cutlass.h>", SUBMODULE, "git submodule update"),
        ("<cutlass/cutlass.h>", SUBMODULE | SDIST, "sdist leaves out the submodule third_party/cutlass"),
        ("<cute/tensor.hpp>", SUBMODULE, "It may have the header"),
        ('"kernels.cuh"', SDIST, "The sdist seems to leave it out"),
        ("<numpy/arrayobject.h>", {}, "numpy.get_include()"),
        ("<pybind11/stl.h>", {}, 'build-requires = ["pybind11"]'),
        ("<zlib.h>", SUBMODULE, 'does not search. Take it from conda-forge: conda-packages = ["zlib"]'),
        ("<acme.h>", {}, 'toolchain = "system"'),
        ("<nowhere.h>", SDIST, "It is not in the source"),
    ],
)
def test_a_missing_header(advice, include, files, expected):
    error = f"k.cpp:1:10: fatal error: {include[1:-1]}: No such file or directory\n    1 | #include {include}"
    fix = advice(error, files)
    assert expected in fix
    assert ("system" in fix) == ("system" in expected)


@pytest.mark.parametrize(
    ("module", "files", "expected", "package"),
    [
        ("yaml", {}, "without declaring it", "pyyaml"),
        ("dskernels", {}, "without declaring it", "deepspeed-kernels"),
        ("acme_tools", {"requirements/dev.txt": "Acme.Tools>=1  # ours"}, "without declaring it", "acme-tools"),
        ("acme", {"requirements.txt": "acme @ git+https://example.org/a"}, "may be someone else's", ""),
        ("acme", {"tests/acme.py": "", "pkg/__init__.py": "", "pkg/acme.py": ""}, "may be someone else's", ""),
        ("acme", {"pyproject.toml": "project.dependencies = ['acme @ git+https://a']"}, "someone else's", ""),
        ("acme", SDIST, "the sdist leaves it out", ""),
        ("helpers", {"helpers.py": ""}, 'PYTHONPATH = "{project}"', ""),
        ("pkg", {"src/pkg/__init__.py": ""}, 'PYTHONPATH = "{project}/src"', ""),
        ("pkg._C", {"pkg/__init__.py": ""}, "the project's own pkg._C", ""),
        ("cmake.extension", {"cmake/extension.py": ""}, 'PYTHONPATH = "{project}"', ""),
        ("cmake.gone", {"cmake/extension.py": ""}, "has cmake, but in a version without", ""),
        ("cutlass", SUBMODULE, "git submodule update", ""),
        ("imp", {}, "Python 3.12 removed", ""),
        ("torch.utils.ffi", {}, "another version of torch", ""),
        ("distutils.msvccompiler", {}, "has setuptools, but in a version without", ""),
    ],
)
def test_a_missing_module(advice, module, files, expected, package):
    fix = advice(f"ModuleNotFoundError: No module named '{module}'", files)
    assert expected in fix
    assert re.findall(r'build-requires = \["(.*)"\]', fix) == ([package] if package else [])


def test_no_package_is_guessed_without_the_tree():
    assert "[" not in diagnose("ModuleNotFoundError: No module named 'acme'").fix


@pytest.mark.parametrize(
    ("error", "files", "expected"),
    [
        (
            "CMake Error at CMakeLists.txt:3 (add_subdirectory):\n  The source directory\n\n"
            "    /w/third_party/cutlass\n\n  does not contain a CMakeLists.txt file.",
            SUBMODULE,
            "git submodule update",
        ),
        ("cc1plus: fatal error: csrc/a.cpp: No such file or directory", SDIST, "git+URL"),
        ("cc1plus: fatal error: csrc/a.cpp: No such file or directory", SUBMODULE, "If a script generates it"),
    ],
)
def test_a_missing_source(advice, error, files, expected):
    assert expected in advice(error, files)


@pytest.mark.slow
@pytest.mark.compiler
def test_the_advice_makes_the_build_succeed(gpuwheel):
    project = tiny(gpuwheel.folder / "project", files={"helpers.py": "", "include/own/answer.h": ""})
    for name, line in (("setup.py", "import helpers"), ("module.cpp", "#include <own/answer.h>")):
        (project / name).write_text(f"{line}\n{(project / name).read_text()}")
    flags = []
    for _ in range(2):
        (failed,) = gpuwheel("build", project, "--json", *flags, status=1).json["failed"]
        name, value = re.search(r'environment = { (\w+) = "(.*)" }', failed["fix"]).groups()
        flags.append(f"--env={name}={value}")
    gpuwheel("build", project, *flags)


@pytest.mark.compiler
@pytest.mark.parametrize("is_on_path", [True, False])
def test_pypis_cmake_and_a_projects_own_cmake_package_both_work(gpuwheel, is_on_path):
    files = {
        "CMakeLists.txt": "",
        "cmake/extension.py": "import subprocess; subprocess.check_call(['cmake', '-E', 'true'])",
    }
    start = "import sys; sys.path.insert(0, '.')"
    settings = ""
    if is_on_path:
        files["cmake/__init__.py"], start, settings = "", "", 'environment.PYTHONPATH = "{project}"'
    project = tiny(gpuwheel.folder / "project", settings, files)
    write_files(project, {"setup.py": f"{start}\nimport cmake.extension\n{(project / 'setup.py').read_text()}"})
    assert len(gpuwheel("build", project, "--json").json["wheels"]) == 1


REMOVED = {
    'AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {});': "scalar_type()",
    'AT_CHECK(x.defined(), "no");': "TORCH_CHECK",
    'AT_WARN("no");': "TORCH_WARN",
    "THCudaCheck(0);": "C10_CUDA_CHECK",
}


@pytest.mark.slow
@pytest.mark.compiler
@pytest.mark.parametrize("command", ["g++ -xc++", "nvcc"])
@pytest.mark.parametrize("code", REMOVED)
def test_an_api_that_torch_has_removed_is_named_after_one_compile(harness, command, code):
    source = f"#include <ATen/core/Tensor.h>\n#include <ATen/Dispatch.h>\nvoid f(const at::Tensor& x) {{ {code} }}"
    script = f'{command} -std=c++17 -I"$(echo $VIRTUAL_ENV/lib/*/site-packages)/torch/include" -c k.cu'
    done = harness.run({"k.cu": source}, script, status=1, torch="2.11")
    assert REMOVED[code] in diagnose(done.output).fix
    assert not {"g++", "nvcc"} & set(done.commands)


@pytest.mark.slow
@pytest.mark.compiler
def test_a_torch_that_still_has_the_api_compiles_it(harness):
    source = "#include <ATen/core/Tensor.h>\n#include <ATen/Dispatch.h>\nvoid f(const at::Tensor& x) { %s }"
    script = 'g++ -std=c++17 -I"$(echo $VIRTUAL_ENV/lib/*/site-packages)/torch/include" -c k.cpp'
    done = harness.run({"k.cpp": source % next(iter(REMOVED))}, script, torch="2.5", cuda="12.4")
    assert "is deprecated" in done.output
