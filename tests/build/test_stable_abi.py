"""A wheel on torch's stable ABI requires the torch that its files were compiled for."""

import pytest
from support.files import write_files
from support.projects import member

from gpuwheel.build.requirements import stable_target
from gpuwheel.core.versions import Release
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project

TARGET = Release((2, 10))
SETUP = """
import os
from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

class AnyPython(bdist_wheel):
    def get_tag(self):
        return "py39", "none", super().get_tag()[2]

target = ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
flags = {"cxx": target, "nvcc": [] if os.environ.get("HOST_ONLY") else target}
setup(
    name="stable",
    version="1.0",
    packages=[],
    ext_modules=[CUDAExtension("stable", ["library.cpp", "kernel.cu"], extra_compile_args=flags)],
    cmdclass={
        "build_ext": BuildExtension.with_options(no_python_abi_suffix=True),
        "bdist_wheel": AnyPython,
    },
)
"""
LIBRARY = """
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
int cpu() { return aoti_torch_device_type_cpu(); }
"""


@pytest.mark.compiler
@pytest.mark.network
@pytest.mark.parametrize(
    ("flags", "oldest"),
    [([], "2.10"), pytest.param(["--env=HOST_ONLY=1"], "2.11.", marks=pytest.mark.slow)],
)
def test_one_wheel_serves_two_pythons_and_starts_at_its_target(gpuwheel, flags, oldest):
    files = {"setup.py": SETUP, "library.cpp": LIBRARY, "kernel.cu": "__global__ void k() {}"}
    write_files(gpuwheel.folder, files)
    ran = gpuwheel("build", "--python=3.12,3.13", "--torch=2.11", "--arch=9.0", "--json", *flags)
    (built,) = ran.json["wheels"]
    assert "stable-1.0+cu130-py39-none-" in built["path"]
    assert f"Requires-Dist: torch>={oldest}" in member(built["path"], "METADATA").decode()


@pytest.mark.parametrize(
    ("text", "targets", "expected"),
    [
        ("cuda = 13.0", {Release((2, 9)), TARGET}, TARGET),
        ("cuda = 13.0", {TARGET, None}, None),
        ("cuda = 13.0", set(), None),
        ("cuda = 12.8\npublish = [{ to = 'pypi' }]", {TARGET}, TARGET),
        ("cuda = 13.0\npublish = [{ to = 'pypi' }]", {TARGET}, None),
    ],
)
def test_the_target_must_suit_every_file_and_pypis_torch(tmp_path, text, targets, expected):
    write_files(tmp_path, {"gpuwheel.toml": f"python = 3.12\ntorch = 2.11\n{text}"})
    settings = load_settings(tmp_path / "gpuwheel.toml")
    (cell,) = make_plan(settings, Project()).cells
    assert stable_target(cell, settings, targets) == expected
