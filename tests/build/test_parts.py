"""`build --part` with real backends: a build after the parts compiles nothing."""

import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.files import write_files
from support.projects import PROJECTS, tiny

from gpuwheel import cli
from gpuwheel.core.errors import UsageError

pytestmark = pytest.mark.compiler

CELL = ("--python=3.12", "--cuda=13.0", "--arch=9.0")
MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(name)s"};
PyMODINIT_FUNC PyInit_%(name)s(void) { return PyModule_Create(&definition); }
"""
# The probe fails. A placeholder in its place would give the other files a flag that gcc refuses.
SETUP_PY = """
import pathlib, subprocess, tempfile
from setuptools import Extension, setup

def accepts(flag):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "probe.c").write_text("int probe;")
        return subprocess.call(["gcc", flag, "-c", "probe.c"], cwd=folder) == 0

flags = [flag for flag in ["-fno-such-flag"] if accepts(flag)]
modules = [Extension(name, [f"{name}.c"], extra_compile_args=flags) for name in ("a", "b", "c")]
setup(name="three", version="1", packages=[], ext_modules=modules)
"""


def three_modules(folder, **changed):
    files = {f"{name}.c": MODULE % {"name": name} for name in "abc"}
    files |= {"setup.py": SETUP_PY, "gpuwheel.toml": 'python = "3.12"\ncpu = true\n'}
    return write_files(folder, files | {f"{name}.c": text for name, text in changed.items()})


def pyproject(package, backend):
    return (
        f'build-system = {{ requires = ["{package}"], build-backend = "{backend}" }}\n'
        'project = { name = "saxpy", version = "0.3" }'
    )


def run_parts(gpuwheel, count, *arguments):
    """Run each part on a cache of its own, merge the caches, and return each part's files."""
    shares = []
    for number in range(1, count + 1):
        cache = gpuwheel.folder / f"cache-of-part-{number}"
        ran = gpuwheel("build", *arguments, f"--part={number}/{count}", f"--cache-dir={cache}", "--json")
        assert "stopped before its end" not in ran.stderr
        assert ran.json["wheels"] == []
        (part,) = ran.json["parts"]
        shares.append(part["files"])
        shutil.copytree(cache / "steps", gpuwheel.folder / "cache" / "steps", dirs_exist_ok=True)
    assert [path.name for path in (gpuwheel.folder / "wheelhouse").iterdir()] == ["logs"]
    return shares


def assert_only_links_the_same_wheel(gpuwheel, *arguments):
    (wheel,) = gpuwheel("build", *arguments, "--json", "--explain").json["wheels"]
    assert wheel["steps"]["ran"] == 0, [step for step in wheel["explanation"] if not step["reused"]]
    assert wheel["steps"]["reused"]
    (cold,) = gpuwheel("build", *arguments, "--json", "--no-cache", "--out=cold").json["wheels"]
    assert Path(wheel["path"]).read_bytes() == Path(cold["path"]).read_bytes()


def test_parts_on_separate_caches_leave_nothing_to_compile(gpuwheel, tmp_path):
    source = three_modules(tmp_path / "source")
    assert run_parts(gpuwheel, 2, source) == [["a.c"], ["b.c", "c.c"]]
    (log,) = gpuwheel.folder.glob("wheelhouse/logs/*.log")
    assert log.read_text().count("running bdist_wheel") == 1
    assert_only_links_the_same_wheel(gpuwheel, source)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--part=0/4"], "I from 1 to N, such as 1/4, not '0/4' (--part)"),
        (["--part=5/4"], "not '5/4' (--part)"),
        (["--part="], "not '' (--part)"),
        (["--part= 1 / 4 ", "--no-cache"], "cannot be given with --no-cache"),
    ],
)
def test_a_part_that_could_not_be_used_is_refused(tmp_path, flags, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        CliRunner().invoke(cli.gpuwheel, ["build", str(tiny(tmp_path)), *flags], catch_exceptions=False)


@pytest.mark.slow
def test_only_the_part_that_has_the_error_fails(gpuwheel, tmp_path):
    source = three_modules(tmp_path / "source", b="#error this is broken")
    assert "1 of 3" in gpuwheel("build", source, "--part=1/2").stdout
    assert "this is broken" in gpuwheel("build", source, "--part=2/2", status=1).stderr


@pytest.mark.slow
def test_a_header_that_lives_only_during_the_build_is_no_error(gpuwheel, tmp_path):
    source = three_modules(tmp_path / "source", a='#include "made.h"' + MODULE % {"name": "a"})
    script = f'open("made.h", "w").close()\n{SETUP_PY}\npathlib.Path("made.h").unlink()\n'
    write_files(source, {"setup.py": script})
    assert run_parts(gpuwheel, 2, source) == [["a.c"], ["b.c", "c.c"]]
    assert_only_links_the_same_wheel(gpuwheel, source)


@pytest.mark.slow
def test_parts_meet_in_a_shared_cache_and_a_part_may_have_no_file(gpuwheel, tmp_path):
    source, shared = tiny(tmp_path / "source"), f"--shared-cache={tmp_path / 'shared'}"
    shares = []
    for number in (1, 2, 3):
        own = (f"--part={number}/3", f"--cache-dir=part-{number}", "--shard=1/1", "--json")
        (part,) = gpuwheel("build", source, shared, "--shared-cache-write", *own).json["parts"]
        shares.append(part["files"])
    assert shares == [["kernel.cu"], ["module.cpp"], []]
    assert_only_links_the_same_wheel(gpuwheel, source, shared)


@pytest.mark.slow
def test_a_build_that_loads_its_module_stops_early_with_a_warning(gpuwheel, tmp_path):
    source = three_modules(tmp_path / "source")
    with (source / "setup.py").open("a") as file:
        file.write(
            "import glob, sys\nif 'bdist_wheel' in sys.argv:\n    sys.path += glob.glob('build/lib.*')\n    import b\n"
        )
    ran = gpuwheel("build", source, "--part=1/2", "--json")
    assert "stopped before its end" in ran.stderr
    assert ran.json["parts"][0]["files"] == ["a.c"]


CMAKE = """
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#error no" WRONGLY_COMPILES)
if(WRONGLY_COMPILES)
  message(FATAL_ERROR "a probe got a wrong answer")
endif()
add_library(numbers STATIC number.cpp)
add_executable(generate generate.cpp)
target_link_libraries(generate numbers)
add_custom_command(OUTPUT made.cpp COMMAND generate > made.cpp DEPENDS generate)
add_library(kernels STATIC caller.cu callee.cu made.cpp)
set_target_properties(kernels PROPERTIES
  CUDA_SEPARABLE_COMPILATION ON POSITION_INDEPENDENT_CODE ON CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(saxpy PRIVATE kernels)
add_executable(never_run never_run.cpp)
target_link_libraries(never_run kernels)
"""
MESON = """
project('saxpy', 'cpp', 'cuda')
assert(not meson.get_compiler('cpp').compiles('#error no'), 'a probe got a wrong answer')
numbers = static_library('numbers', 'number.cpp')
generate = executable('generate', 'generate.cpp', link_with: numbers)
made = custom_target(output: 'made.cpp', command: generate, capture: true)
python = import('python').find_installation(pure: false)
python.extension_module(
  'saxpy', 'module.cpp', 'kernel.cu', made, dependencies: dependency('cuda'), install: true)
"""
GENERATOR = {
    "number.cpp": "int number() { return 42; }",
    "generate.cpp": """
        #include <cstdio>
        int number();
        int main() { std::printf("int made() { return %d; }", number()); }
    """,
}


@pytest.mark.slow
def test_cmake_gets_true_probes_and_a_real_generator(gpuwheel, tmp_path):
    source = shutil.copytree(PROJECTS / "saxpy", tmp_path / "source")
    files = {
        "pyproject.toml": pyproject("scikit-build-core", "scikit_build_core.build"),
        "CMakeLists.txt": (source / "CMakeLists.txt").read_text() + CMAKE,
        "callee.cu": "__device__ int callee() { return 1; }",
        "caller.cu": """
            __device__ int callee();
            __global__ void caller(int* x) { *x = callee(); }
        """,
        "never_run.cpp": "int made(); int main() { return made(); }",
    }
    write_files(source, GENERATOR | files)
    first, second = run_parts(gpuwheel, 2, source, *CELL)
    names = sorted(Path(name).name for name in first + second)
    assert names == ["callee.cu", "caller.cu", "kernel.cu", "made.cpp", "module.cpp"]
    assert_only_links_the_same_wheel(gpuwheel, source, *CELL)


@pytest.mark.slow
def test_meson_gets_true_probes_and_a_real_generator(gpuwheel, tmp_path):
    source = shutil.copytree(PROJECTS / "saxpy", tmp_path / "source")
    files = {"pyproject.toml": pyproject("meson-python", "mesonpy"), "meson.build": MESON}
    write_files(source, GENERATOR | files)
    first, second = run_parts(gpuwheel, 2, source, *CELL)
    assert first == ["kernel.cu"]
    assert [Path(name).name for name in second] == ["made.cpp", "module.cpp"]
    assert_only_links_the_same_wheel(gpuwheel, source, *CELL)
