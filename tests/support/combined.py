"""Tiny real wheels with labels and records, as `gpuwheel build` leaves them, and environments to import them in.

A `torch` here is a few files: its version.py, and a real libc10.so with one symbol that names its version.
"""

import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.checks.rule import Finding
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.files import sha256_of
from gpuwheel.core.versions import Python, Torch
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.pipeline.combine import combine
from support.binaries import compiled, library
from support.environments import NEW_ABI, OLD_ABI, TAGS
from support.files import write_files, write_wheel
from support.projects import TOOLS

SUFFIX = ".cpython-312-x86_64-linux-gnu.so"
# Each torch goes with the CUDA of its build on PyPI.
BUILDS = (("2.8", "cu128"), ("2.10", "cu128"), ("2.11", "cu130"))

_EXTENSION = """
#include <Python.h>
%(declarations)s
static PyObject* which(PyObject* self, PyObject* arguments) { return PyUnicode_FromString(%(answer)s); }
static PyMethodDef methods[] = {{"which", which, METH_NOARGS, 0}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "%(name)s", 0, -1, methods};
PyMODINIT_FUNC PyInit_%(name)s(void) { return PyModule_Create(&module); }
"""


def extension(name, answer, *flags, declarations=""):
    """A real extension module whose `which()` returns the C expression `answer`."""
    return compiled(_EXTENSION % {"name": name, "answer": answer, "declarations": declarations}, *flags)


def cell_of(torch, accelerator, python="3.12", **fields):
    built_for = Accelerator.parse(accelerator)
    fields = {"toolkit": built_for.version, "torch_build": built_for, "cxx11_abi": None, **fields}
    return Cell(Python.parse(python), Torch.parse(torch), built_for, platform=Platform.LINUX_X86_64, **fields)


def labelled(folder, torch, accelerator, files=None, *, name="demo", requires=None, tags=TAGS, commit=None, **cell):
    """A wheel with its record. By default `demo._C.which()` gives its build's name, and it has no GPU code."""
    if files is None:
        binary = extension("_C", f'"{accelerator}-torch{torch}"')
        files = {f"{name}/__init__.py": "from ._C import which\n", f"{name}/_C{SUFFIX}": binary}
    if requires is None:
        major, minor = torch.split(".")[:2]
        requires = [f"torch>={torch},<{major}.{int(minor) + 1}"]
    path = write_wheel(folder, f"{name}-1.0+{accelerator}torch{torch}-{tags}.whl", files, requires)
    record = BuildRecord(
        wheel=path.name,
        sha256=sha256_of(path),
        cell=cell_of(torch, accelerator, **cell).to_json(),
        commit=commit,
        tools={},
        findings=[],
        waived=[Finding("no-gpu-code", "error", "it has no kernel", "")],
        gpuwheel="0.1.0",
        time="2026-01-01T00:00:00+00:00",
    )
    write_record(folder, record)
    return path


def combine_folder(folder):
    """The one combined wheel of the labelled wheels in `folder`."""
    report = combine(folder, (), lambda event: None)
    assert not report.refused, report.refused
    (combined,) = report.combined
    return combined.wheel


def combined(folder, files_of=None, builds=BUILDS, **options):
    """`files_of` gives the files of a build from its name, such as cu128-torch2.8."""
    for torch, accelerator in builds:
        labelled(folder, torch, accelerator, files_of and files_of(f"{accelerator}-torch{torch}"), **options)
    return combine_folder(folder)


def torch_files(version="2.8.0+cu128", cuda="12.8", hip=None, *, cxx11_abi=True):
    start = f"""
        import ctypes, os, types
        from .version import __version__
        _C = types.SimpleNamespace(_GLIBCXX_USE_CXX11_ABI={cxx11_abi})
        ops = types.SimpleNamespace(load_library=lambda path: ctypes.CDLL(os.path.realpath(path)))
    """
    return {
        "torch/__init__.py": start,
        "torch/version.py": f"__version__ = {version!r}\ncuda: 'str | None' = {cuda!r}\nhip = {hip!r}\n",
        "torch/lib/libc10.so": library(exports=(NEW_ABI if cxx11_abi else OLD_ABI,), flags=("-Wl,-soname,libc10.so",)),
    }


@dataclass
class Site:
    """A folder that serves as site-packages."""

    folder: Path

    def install(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.folder)
        return self

    def torch(self, *arguments, **options):
        write_files(self.folder, torch_files(*arguments, **options))
        return self

    def run(self, code, status=0, python=12):
        """What the code prints, or its last error if it is to fail. No gpuwheel can be imported there."""
        argv = [TOOLS.python(Python(python)).executable, "-Bs", "-c", code]
        ran = subprocess.run(argv, cwd=self.folder, env={}, capture_output=True, text=True, check=False)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stderr.strip() if status else ran.stdout.strip()
