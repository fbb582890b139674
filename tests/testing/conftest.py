"""A small wheel with a real module, and a driver that reports two GPUs, since CI has none."""

from dataclasses import dataclass

import pytest
from support.binaries import DRIVER, compiled, fatbin
from support.cli import Gpuwheel
from support.files import write_files, write_wheel
from support.servers import serving

MODULE = """
#define Py_LIMITED_API 0x030c0000
#include <Python.h>
__attribute__((used)) static const unsigned char code[] = {%s};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) { %s; return PyModule_Create(&definition); }
"""

LOOK = """
import pathlib, sys, torch
cache = pathlib.Path(sys.argv[2])
torches = [path.name[6:-10] for path in cache.glob("archive-*/*/torch-*.dist-info")]
wheels = [path.name for path in cache.glob("archive-*/*/pkg")]
print(sys.argv[1], torch.v, "cached:", *sorted(torches), *wheels)
"""


@dataclass(frozen=True)
class SuiteHarness:
    gpuwheel: Gpuwheel

    @property
    def folder(self):
        return self.gpuwheel.folder

    def wheel(self, *, start="", flags=(), code="sm_80", tags="cp312-cp312", version="1.0+cu130", requires=()):
        module = compiled(MODULE % (",".join(map(str, fatbin(code, "compute_120", ptx_version=(9, 0)))), start), *flags)
        files = {"pkg/__init__.py": "", "pkg/_C.abi3.so": module}
        name = f"pkg-{version}-{tags}-manylinux_2_28_x86_64.whl"
        return write_wheel(self.folder / "wheelhouse", name, files, requires)

    def library(self, name, source=DRIVER):
        return write_files(self.folder / "driver", {name: compiled(source, f"-Wl,-soname,{name}")}) / name

    @property
    def with_gpus(self):
        self.library("libnvidia-ml.so.1")
        return {"LD_LIBRARY_PATH": str(self.library("libcuda.so.1").parent), "CUDA_VISIBLE_DEVICES": "3,5"}

    def test(self, settings, *flags, files=None, status=0, env=None):
        """Run `gpuwheel test`, by default on the plain wheel. Returns what it printed, with its results."""
        if not (self.folder / "wheelhouse").exists():
            self.wheel()
        write_files(self.folder, {"gpuwheel.toml": settings, **(files or {})})
        return self.gpuwheel("test", "--json", *flags, status=status, env={"CUDA_VISIBLE_DEVICES": "", **(env or {})})

    def test_two_torches(self, cache, keys, env):
        """Run two suites on a wheel for each of two torches. Returns what each found in uv's `cache`."""
        for torch in ("2.10", "2.11"):
            files = {"torch.py": f"v = '{torch}.0'"}
            write_wheel(self.folder / "index/torch", f"torch-{torch}.0-py3-none-any.whl", files)
            self.wheel(version=f"1.0+cu130torch{torch}", requires=[f"torch=={torch}.*"])
        suites = ""
        for name in "ab":
            suites += f"""
                [[suites]]
                name = "{name}"
                gpu = false
                setup = "mkdir only-once"
                command = "python look.py {name} {cache} >> {self.folder}/seen"
                {keys}
            """
        with serving(self.folder / "index") as index:
            self.test(f'torch-index = "{index.url}"{suites}', files={"look.py": LOOK}, env=env)
        return (self.folder / "seen").read_text().splitlines()


@pytest.fixture
def suite_harness(gpuwheel):
    return SuiteHarness(gpuwheel)
