import os
import re
import shutil
import sys

import pytest
from support.files import write_files

from gpuwheel.core.cell import Platform

LINUX = "platforms = 'linux_x86_64'\n"
ABI3 = "tool.scikit-build.wheel.py-api = 'cp312'\n"


def column(ran, field):
    return [cell[field] for cell in ran.json["cells"]]


def test_json_has_every_field_and_warnings_go_to_stderr(gpuwheel):
    write_files(gpuwheel.folder, {"gpuwheel.toml": LINUX + "python = 3.10\ntorch = 2.8\ncuda = ['12.8.1', 13.0]"})
    ran = gpuwheel("plan", "--json", "--arch", "9.0a,12.0+PTX")
    axes = {"python": "3.10", "torch": "2.8", "rocm": None, "cxx11_abi": None, "platform": "linux_x86_64"}
    reason = "PyTorch never built torch 2.8 for CUDA 13.0 (only for 12.6, 12.8, 12.9)"
    assert ran.json == {
        "cells": [
            axes
            | {"id": "cp310-torch2.8-cu128-linux_x86_64", "cuda": "12.8", "toolkit": "12.8.1", "torch_build": "cu128"}
            | {"archs": ["90a", "120"], "ptx": ["120"], "also_pythons": [], "also_torches": [], "vendor_torch": False}
        ],
        "skipped": [axes | {"id": "cp310-torch2.8-cu130-linux_x86_64", "cuda": "13.0", "reason": reason}],
        "warnings": [f"CUDA 13.0 yields no cell: {reason}"],
    }
    assert ran.stderr == f"warning: CUDA 13.0 yields no cell: {reason}\n"


def test_the_table_shows_cells_and_skips_by_reason(gpuwheel):
    write_files(gpuwheel.folder, {"pyproject.toml": ABI3, "gpuwheel.toml": LINUX})
    assert gpuwheel("plan", "--python=3.12,3.13", "--cuda=13.0", "--arch=9.0").stdout.splitlines() == [
        "cell                      toolkit  architectures  also serves",
        "cp312-cu130-linux_x86_64  13.0     9.0            Python 3.13",
        "",
        "skipped: abi3: the wheel for Python 3.12 serves it",
        "  cp313-cu130-linux_x86_64",
        "",
        "1 cell, 1 skipped",
    ]


def test_with_no_settings_the_cell_is_for_this_python_and_machine(gpuwheel):
    ran = gpuwheel("plan", "--json", "--cuda=13.0")
    assert column(ran, "id") == [f"cp3{sys.version_info.minor}-cu130-{Platform.current()}"]


def test_flags_repeat_take_lists_and_win_over_the_profile(gpuwheel):
    write_files(gpuwheel.folder, {"ci.toml": LINUX + "cuda = 12.6\n[profiles.pr]\npython = 3.9\nrocm = 7.1"})
    flags = ["--python=3.11,3.12", "--python=3.13", "--cuda=", "--only=cp311-*, cp313-*"]
    ran = gpuwheel("plan", "--json", "--config=ci.toml", "--profile=pr", *flags)
    assert column(ran, "id") == ["cp311-rocm7.1-linux_x86_64", "cp313-rocm7.1-linux_x86_64"]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ([], "", "nothing to build"),
        (["--torch=2.8", "--cuda=12.8,13.0", "--python=3.12", "--strict"], LINUX, "CUDA 13.0 yields no cell"),
        (["--cuda=13.0", "--python="], "", "expected at least one value (--python)"),
        (["--cuda=13.0", "--env=A"], "", "--env takes KEY=VALUE"),
        (["--cuda=13.0"], "patches = 'absent.patch'", "absent.patch does not exist (gpuwheel.toml:1, patches)"),
        (["./absent"], "", "does not exist"),
        ([], "cpu = 3\narchs = 'x'", "(gpuwheel.toml:1, cpu)\nerror: 'x' is not a GPU architecture"),
    ],
)
def test_bad_input_exits_with_2_and_prints_no_plan(gpuwheel, arguments, settings, message):
    write_files(gpuwheel.folder, {"gpuwheel.toml": settings})
    ran = gpuwheel("plan", *arguments, status=2)
    assert message in ran.stderr
    assert ran.stdout == ""


def test_an_empty_plan_exits_with_2_and_still_gives_its_reasons(gpuwheel):
    ran = gpuwheel("plan", "--json", "--torch=2.8", "--cuda=13.0", "--python=3.12", status=2)
    assert ran.json["cells"] == []
    assert ran.json["skipped"][0]["reason"] in ran.stderr


def test_an_sdist_brings_its_own_settings(gpuwheel):
    write_files(gpuwheel.folder, {"demo-1/pyproject.toml": "[tool.gpuwheel]\ncuda = 12.6"})
    archive = shutil.make_archive(gpuwheel.folder / "demo-1", "gztar", gpuwheel.folder, "demo-1")
    assert column(gpuwheel("plan", archive, "--json"), "cuda") == ["12.6"]


@pytest.mark.parametrize(("source", "pythons"), [([], ["3.12"]), (["other"], ["3.12", "3.13"])])
def test_source_is_relative_to_the_settings_and_the_argument_wins(gpuwheel, source, pythons):
    settings = "source = '../upstream'\nsubdirectory = 'python'\ncuda = 13.0\npython = [3.12, 3.13]"
    files = {"recipes/a.toml": settings, "upstream/python/pyproject.toml": ABI3, "other/python/setup.py": ""}
    write_files(gpuwheel.folder, files)
    assert column(gpuwheel("plan", *source, "--config=recipes/a.toml", "--json"), "python") == pythons


def test_a_remote_source_in_the_settings_is_not_fetched(gpuwheel):
    write_files(gpuwheel.folder, {"gpuwheel.toml": f"source = 'git+{gpuwheel.folder.as_uri()}/absent'\ncuda = 13.0"})
    assert column(gpuwheel("plan", "--json"), "cuda") == ["13.0"]


def test_a_large_local_plan_imports_nothing_slow(gpuwheel):
    settings = """
        [project]
        requires-python = ">=3.9"
        [build-system]
        requires = ["torch"]
        [tool.gpuwheel]
        python = ">=3.9"
        torch = ">=2.4"
        cuda = ">=12.4"
        platforms = ["linux_x86_64", "linux_aarch64"]
        torch-cuda = "nearest"
        cxx11-abi = [true, false]
    """
    write_files(gpuwheel.folder, {"pyproject.toml": settings})
    # A pip.conf, where the machine has one, is read with configparser.
    ran = gpuwheel("plan", "--json", env={"PYTHONPROFILEIMPORTTIME": "1", "PIP_CONFIG_FILE": os.devnull})
    imported = set(re.findall(r"(?m)^import time:.*\| +(\S+)$", ran.stderr))
    slow = {"httpx", "rich", "rattler", "uv", "psutil", "tomlkit", "elftools", "asyncio", "email", "configparser"}
    slow |= {"tarfile", "packaging.requirements", "gpuwheel.build", "gpuwheel.toolchain", "gpuwheel.compiler"}
    assert len(ran.json["cells"]) >= 1000
    assert "gpuwheel.matrix.plan" in imported
    assert imported & slow == set()


def test_unknown_names_are_told_together_with_what_cannot_be_planned(gpuwheel):
    write_files(gpuwheel.folder, {"gpuwheel.toml": 'cuda = 12.6\narchs = 12.0\nwaive = "nope"\npatches = "a.patch"'})
    errors = [line for line in gpuwheel("plan", status=2).stderr.splitlines() if line.startswith("error:")]
    assert [error.partition("gpuwheel.toml:")[2][0] for error in errors] == ["3", "4", "2"]


def test_a_cuda_that_torchs_own_label_overrules_is_not_dropped_silently(gpuwheel):
    ran = gpuwheel("plan", "--torch=2.8.0+cu128", "--cuda=12.6,12.8", "--python=3.12", "--json")
    assert ran.json["warnings"] == ["CUDA 12.6 yields no cell: each torch names its own build"]
