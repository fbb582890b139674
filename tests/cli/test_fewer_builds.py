"""What a project shows about its ABIs decides how many cells there are."""

import shutil
import tomllib

import pytest
from support.files import write_files

SETUP = """
import torch

class Tagged(bdist_wheel):
    def get_tag(self):
        return "py39", "none", super().get_tag()[2]

if for_cuda:
    flags = ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
setup(cmdclass={"bdist_wheel": Tagged})
"""
UNSTABLE = "#include <ATen/ATen.h>"
PROJECT = {
    "setup.py": SETUP,
    "csrc/kernel.cu": "#include <torch/csrc/stable/ops.h>",
    "csrc/hip_kernels/kernel.cpp": UNSTABLE,
    "tests/reference.cpp": UNSTABLE,
    "third_party/cutlass/binding.h": UNSTABLE,
    ".gitmodules": "[submodule 'a']\n\tpath = third_party/cutlass\n",
}
AXES = ("--python=3.12,3.13", "--torch=2.10,2.11", "--cuda=13.0")
LINUX = "platforms = 'linux_x86_64'\n"


def built(ran):
    return [(cell["python"], cell["torch"]) for cell in ran.json["cells"]]


@pytest.mark.parametrize("is_sdist", [False, True])
def test_one_cell_serves_every_python_and_torch(gpuwheel, is_sdist):
    source = write_files(gpuwheel.folder / "demo-1", PROJECT)
    if is_sdist:
        source = shutil.make_archive(source, "gztar", gpuwheel.folder, source.name)
    ran = gpuwheel("plan", source, "--json", *AXES, "--python=3.14t")
    (cell,) = ran.json["cells"]
    assert (cell["also_pythons"], cell["also_torches"]) == (["3.13", "3.14t"], ["2.11"])
    (line,) = ran.stderr.splitlines()
    assert "needs no Python ABI and uses torch's stable ABI" in line


def test_the_settings_win(gpuwheel):
    write_files(gpuwheel.folder, PROJECT | {"gpuwheel.toml": "abi3 = false\nstable-abi = false"})
    ran = gpuwheel("plan", "--json", *AXES)
    assert (len(built(ran)), ran.stderr) == (4, "")


@pytest.mark.parametrize(
    "files",
    [
        {"csrc/old.cpp": "#if OLD\n#  include <torch/extension.h>\n#endif"},
        {"csrc/chip.cu.in": UNSTABLE},
        {"third_party/attention/api.cpp": UNSTABLE},
        {".gitmodules": "[submodule 'a']\n\tpath = third_party/attention\n"},
        {"csrc/kernel.cu": ""},
        {"gpuwheel.toml": "local-version = '{accelerator}torch{torch}'"},
        {"gpuwheel.toml": "[[overrides]]\nselect = { torch = '2.11' }\narchs = '9.0'"},
        {"gpuwheel.toml": "patches = 'a.patch'", "a.patch": "+++ b/csrc/kernel.cu"},
    ],
    ids=str,
)
def test_in_doubt_each_torch_is_built(gpuwheel, files):
    write_files(gpuwheel.folder, PROJECT | files)
    ran = gpuwheel("plan", "--json", *AXES)
    assert built(ran) == [("3.12", "2.10"), ("3.12", "2.11")]
    assert "stable" not in ran.stderr


@pytest.mark.parametrize(("flag", "cells"), [("--rocm=7.1", 4), ("--torch=2.9", 3)])
def test_the_stable_abi_must_hold_for_the_whole_matrix(gpuwheel, flag, cells):
    write_files(gpuwheel.folder, PROJECT | {"gpuwheel.toml": LINUX})
    assert len(built(gpuwheel("plan", "--json", *AXES, flag))) == cells


def test_a_patched_setup_py_may_give_another_tag(gpuwheel):
    patch = {"gpuwheel.toml": "patches = 'a.patch'", "a.patch": "+++ b/setup.py"}
    write_files(gpuwheel.folder, PROJECT | patch)
    assert len(built(gpuwheel("plan", "--json", *AXES))) == 4


def test_init_states_what_plan_does_not_read_from_a_remote_source(gpuwheel):
    source = write_files(gpuwheel.folder / "demo-1", PROJECT)
    sdist = shutil.make_archive(source, "gztar", gpuwheel.folder, source.name)
    reply = gpuwheel("init", sdist, "--json", *AXES).json
    settings = tomllib.loads(reply["settings"])
    assert (settings["abi3"], settings["stable-abi"], len(reply["cells"])) == ("3.9", True, 1)
    assert built(gpuwheel("plan", "--json")) == [("3.12", "2.10")]


def test_init_does_not_take_a_conditional_tag_for_granted(gpuwheel):
    setup = 'setup(options={"bdist_wheel": {"py_limited_api": "cp39"}} if limited else {})'
    write_files(gpuwheel.folder, {"setup.py": setup})
    assert len(gpuwheel("init", "--json", "--python=3.12,3.13", "--cuda=13.0").json["cells"]) == 2


def test_arch_need_suit_only_the_cells_that_only_takes(gpuwheel):
    write_files(gpuwheel.folder, {"gpuwheel.toml": LINUX + "cuda = [12.6, 13.0]\nrocm = 7.1"})
    ran = gpuwheel("plan", "--json", "--arch=12.0", "--only=*-cu130-*")
    assert [(cell["cuda"], cell["archs"]) for cell in ran.json["cells"]] == [("13.0", ["120"])]
    errors = gpuwheel("plan", "--arch=12.0", "--only=*-cu*", status=2).stderr
    assert errors.count("error:") == errors.count("CUDA 12.6 cannot compile for sm_120") == 1


def test_settings_that_count_a_cell_for_each_torch_keep_them(gpuwheel):
    settings = "python = '3.12'\ntorch = ['2.10', '2.11']\ncuda = '13.0'\nexpect-cells = 2"
    write_files(gpuwheel.folder, PROJECT | {"gpuwheel.toml": settings})
    assert built(gpuwheel("plan", "--json")) == [("3.12", "2.10"), ("3.12", "2.11")]
