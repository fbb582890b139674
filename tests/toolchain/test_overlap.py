"""A setup.py that compiles one file after another keeps several cores busy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import write_files
from support.projects import TOOLS, output_of

from gpuwheel.core.versions import Python
from gpuwheel.toolchain.python.venv import Venv

pytestmark = [pytest.mark.compiler, pytest.mark.network]

# A compile waits until MEET of them have started, so one that runs alone fails.
COMPILER = """#!/bin/sh
case " $* " in *" -c "*)
  touch "$MARKS/$$"
  tries=0
  while [ "$(ls "$MARKS" | wc -l)" -lt "$MEET" ]; do
    tries=$((tries + 1)) && [ $tries -lt 300 ] && sleep 0.1 || exit 9
  done
  sleep 0.1;;
esac
exec gcc "$@"
"""
SETUP_PY = """
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext as Build
modules = [
    Extension(name, [f"{name}.c", "shared.c"], define_macros=[("VALUE", value)])
    for name, value in (("a", "1"), ("b", "2"))
]
%s
setup(name="demo", version="1", packages=[], ext_modules=modules, cmdclass={"build_ext": Build})
"""
SOURCES = {"a.c": "int a;", "b.c": "int b;", "shared.c": "int value(void) { return VALUE; }"}


@pytest.fixture(scope="module", params=["setuptools", pytest.param("setuptools==68.0.0", marks=pytest.mark.slow)])
def python(request, tmp_path_factory):
    venv = Venv.create(TOOLS.store.uv, tmp_path_factory.mktemp("venv"), TOOLS.python(Python.parse("3.12")))
    venv.install([request.param], [], os.environ)
    return venv.python


@pytest.fixture
def build(python, tmp_path):
    def build(change="", files=None, meet=0, jobs=4, status=0):
        write_files(tmp_path, SOURCES | {"setup.py": SETUP_PY % change, "cc": COMPILER} | (files or {}))
        (tmp_path / "cc").chmod(0o755)
        (tmp_path / "marks").mkdir(exist_ok=True)
        env = {"CC": tmp_path / "cc", "MARKS": tmp_path / "marks", "MEET": str(meet), "MAX_JOBS": str(jobs)}
        env["PATH"] = os.defpath
        argv = [python, "setup.py", "build_ext", "--build-lib=lib"]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr

    return build


def values(folder):
    script = "import ctypes, sys; print(*(ctypes.CDLL(path).value() for path in sys.argv[1:]))"
    return output_of(sys.executable, "-S", "-c", script, *sorted(folder.glob("lib/*.so")))


def test_extensions_overlap_but_each_links_its_own_form_of_a_shared_object(build, tmp_path):
    build(meet=3)
    assert values(tmp_path) == "1 2"
    for built in (*tmp_path.glob("build/*/*.o"), *tmp_path.glob("lib/*.so")):
        os.utime(built, (0, 0))  # Old setuptools compares whole seconds.
    build(files={"shared.c": "int value(void) { return 10 * VALUE; }"})
    assert values(tmp_path) == "10 20"


def test_a_project_that_uses_an_extension_at_once_still_overlaps_its_files(build):
    change = """
class Build(Build):
    def build_extension(self, extension):
        super().build_extension(extension)
        open(self.get_ext_fullpath(extension.name)).close()
"""
    build(change, meet=2)


def test_a_project_that_changes_the_compiler_finds_each_object_at_once(build):
    change = """
class Build(Build):
    def build_extensions(self):
        original = self.compiler._compile
        def compile_and_look(output, *arguments):
            original(output, *arguments)
            open(output).close()
        self.compiler._compile = compile_and_look
        super().build_extensions()
"""
    build(change)


def test_an_error_fails_the_build_before_any_link(build, tmp_path):
    printed = build(files={"a.c": "#error this is broken"}, status=1)
    assert "this is broken" in printed
    assert "Traceback" not in printed
    assert not list(tmp_path.glob("lib/*.so"))


def test_an_optional_extension_may_fail(build, tmp_path):
    build("modules[0].optional = True", {"a.c": "#error this is broken"})
    assert values(tmp_path) == "2"


TORCH_SETUP_PY = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
modules = [CUDAExtension(name, [f"{name}.cpp", f"{name}_kernel.cu"]) for name in "ab"]
build_ext = BuildExtension.with_options(use_ninja=%s)
setup(name="demo", version="1", packages=[], ext_modules=modules, cmdclass={"build_ext": build_ext})
"""
MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&definition); }
"""


@pytest.mark.slow
@pytest.mark.parametrize("use_ninja", [False, True])
def test_torchs_extensions_overlap_and_give_the_same_bytes(gpuwheel, tmp_path, use_ninja):
    files = {"setup.py": TORCH_SETUP_PY % use_ninja}
    for name in "ab":
        files[f"{name}.cpp"] = MODULE.replace("NAME", name)
        files[f"{name}_kernel.cu"] = f"__global__ void {name}(int* x) {{ *x = 1; }}"
    flags = (write_files(tmp_path / "source", files), "--python=3.12", "--torch=2.11", "--arch=9.0")
    (fast,) = gpuwheel("build", *flags, "--json", "--env=MAX_JOBS=4").json["wheels"]
    log = Path(fast["log"]).read_text()
    assert log.index("building 'b' extension") < log.index("gpuwheel runs: "), "a was linked first"
    (serial,) = gpuwheel("build", *flags, "--json", "--env=MAX_JOBS=1", "--out=serial").json["wheels"]
    log = Path(serial["log"]).read_text()
    assert log.index("building 'b' extension") > log.index("gpuwheel runs: ")
    assert (serial["sha256"], serial["steps"]["ran"]) == (fast["sha256"], 0)
