"""A wheel's NumPy requirement follows the real headers that it was built against."""

import re

import pytest
from packaging.requirements import Requirement
from support.files import write_files
from support.projects import install, member, output_of

from gpuwheel.build.numpy_requirement import check_numpy_allowed
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python

PYPROJECT = """
[build-system]
requires = {build}
build-backend = "setuptools.build_meta"

[project]
name = "demo"
version = "1.0"
dependencies = {requires}

[tool.gpuwheel]
python = "3.11"
cuda = []
cpu = true
"""
SETUP = """
import numpy
from setuptools import Extension, setup
include = [numpy.get_include()]
if {source!r}.endswith(".cpp"):
    import pybind11
    include.append(pybind11.get_include())
setup(py_modules=[], ext_modules=[Extension("demo", [{source!r}], include_dirs=include)])
"""
PLAIN = """
#include <numpy/arrayobject.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo"};
PyMODINIT_FUNC PyInit_demo(void) { return PyModule_Create(&definition); }
"""
C_API = PLAIN.replace("return", "import_array(); return")
PYBIND11 = """
#include <pybind11/numpy.h>
PYBIND11_MODULE(demo, m) { m.def("zeros", [] { return pybind11::array_t<float>(3); }); }
"""
CYTHON = "cimport numpy\ndef size(numpy.ndarray array): return array.size"


def targeting(version):
    return f"#define NPY_TARGET_VERSION NPY_{version}_API_VERSION\n{C_API}"


def build(gpuwheel, text, build, requires, status=0):
    source = {PYBIND11: "demo.cpp", CYTHON: "demo.pyx"}.get(text, "demo.c")
    files = {
        "pyproject.toml": PYPROJECT.format(build=["setuptools", *build.split()], requires=requires),
        "setup.py": SETUP.format(source=source),
        source: text,
    }
    project = write_files(gpuwheel.folder / "project", files)
    return gpuwheel("build", project, "--json", status=status).json


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("text", "against", "own", "expected"),
    [
        (C_API, "numpy==1.26.4", ["numpy"], "numpy>=1.19,<2"),
        (targeting("2_1"), "numpy>=2.1", [], "numpy>=2.1"),
        (PLAIN, "numpy==1.26.4", ["numpy"], "numpy"),
        slow(C_API, "oldest-supported-numpy", ["numpy"], "numpy>=1.23,<2"),
        slow(targeting("1_25"), "numpy==1.26.4", [], "numpy>=1.25,<2"),
        slow(targeting("2_0"), "numpy==2.0.0", [], "numpy>=2.0"),
        slow(C_API, "numpy==2.0.2", ["numpy<3"], "numpy>=1.16,<3"),
        slow(CYTHON, "numpy==1.26.4 cython", ["numpy"], "numpy>=1.19,<2"),
        slow(CYTHON, "numpy==1.26.4 cython<3", ["numpy"], "numpy>=1.19,<2"),
        slow(CYTHON, "numpy==2.0.2 cython", [], "numpy>=1.16"),
        slow(PYBIND11, "numpy>=2 pybind11==2.11.1", ["numpy"], "numpy<2"),
        slow(PYBIND11, "numpy==1.26.4 pybind11>=2.12", ["numpy"], "numpy"),
    ],
    ids=lambda value: "source" if "\n" in value else str(value),
)
def test_the_requirement_follows_the_abi(gpuwheel, tmp_path, text, against, own, expected):
    (built,) = build(gpuwheel, text, against, own)["wheels"]
    metadata = member(built["path"], "METADATA").decode()
    found = re.findall(r"Requires-Dist: (.*)", metadata)
    assert list(map(Requirement, found)) == [Requirement(expected)]
    assert not built["findings"]
    output_of(install(tmp_path / "env", built["path"], python="3.11"), "-c", "import demo")


@pytest.mark.compiler
def test_a_requirement_that_contradicts_the_abi_is_refused_with_a_fix(gpuwheel):
    (failed,) = build(gpuwheel, C_API, "numpy==1.26.4", ["numpy>=2"], status=1)["failed"]
    assert "requires numpy>=2, but its binaries were built for numpy<2,>=1.19" in failed["error"]
    assert "build against numpy>=2" in failed["fix"]


def test_only_the_requirements_for_the_cells_python_can_contradict():
    own = [Requirement("numpy<2; python_version < '3.12'"), Requirement("numpy<1; extra == 'old'")]
    check_numpy_allowed(own, Requirement("numpy>=2.1"), Python(12))
    with pytest.raises(GpuwheelError, match="requires numpy<2, but") as raised:
        check_numpy_allowed(own, Requirement("numpy>=2.1"), Python(11))
    assert "lower NPY_TARGET_VERSION" in raised.value.fix
