import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwheel.core.versions import Python, Release

script = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "scripts/refresh_compat.py"))

DATA = """\
# About the file.
python = ["3.12", "3.13"]

[torch."2.9"]
releases = ["2.9.0", "2.9.1"] # a remark
python = ["3.12", "3.13"]
pypi-cuda = "12.8"
cuda.linux_x86_64 = ["12.6", "12.8"]
cuda.win_amd64 = ["12.6"]
rocm = ["6.4"]
cxx11-abi = true
patch."2.9.0".python = ["3.12"]
patch."2.9.0".cuda.linux_x86_64 = ["12.8"]

[cuda."12.8"]
gcc = 13
"""
BEFORE = tomllib.loads(DATA)["torch"]["2.9"]


def listing(version, *abis, machine="x86_64"):
    names = (f"torch-{version}-{abi.rstrip('tm')}-{abi}-manylinux_2_28_{machine}.whl" for abi in abis)
    return "".join(f"  Found link http://127.0.0.1/{name} (from the index)\n" for name in names)


def refresh(text, cuda="12.8", data=DATA):
    return script.refreshed(data, script.read_wheels(text), lambda _: Release.parse(cuda))


def test_only_final_linux_wheels_count():
    text = listing("1.12.0", "cp37m") + listing("2.9.0-1", "cp313t") + listing("2.9.0", "cp312", machine="aarch64")
    text += listing("2.10.0rc1", "cp312") + listing("2.11.0+cpu", "cp312") + "torch-2.12.0-cp312-cp312-win_amd64.whl\n"
    text += "Skipping link: yanked for reason: broken" + listing("2.13.0", "cp312")
    assert script.read_wheels(text) == {
        Release((1, 12, 0)): {"x86_64": {Python(7)}, "aarch64": set()},
        Release((2, 9, 0)): {"x86_64": {Python(13, True)}, "aarch64": {Python(12)}},
    }


@pytest.mark.parametrize(
    ("pins", "cuda"),
    [
        ("nvidia-cuda-runtime-cu12==12.8.90\n", Release((12, 8))),
        ("cuda-bindings==13.5.1\nnvidia-cuda-runtime==13.2.86\n", Release((13, 2))),
        ("torch==1.12.1\n", None),
    ],
)
def test_the_cuda_of_a_torch_is_that_of_its_runtime(pins, cuda):
    assert script.read_cuda(pins) == cuda


@pytest.mark.parametrize("text", ["", listing("2.9.0", "cp312") + listing("2.9.1", "cp313"), listing("1.4.0", "cp38")])
def test_an_index_that_shows_nothing_new_changes_no_byte(text):
    assert refresh(text, cuda="13.0") == DATA


def test_a_python_that_was_added_later_goes_to_its_own_release():
    entry = tomllib.loads(refresh(listing("2.9.0", "cp313t")))["torch"]["2.9"]
    assert entry == BEFORE | {"patch": {"2.9.0": BEFORE["patch"]["2.9.0"] | {"python": ["3.12", "3.13t"]}}}


def test_a_new_patch_leads_its_series_and_older_ones_keep_their_facts():
    text = refresh(listing("2.9.2", "cp313"), cuda="12.9")
    assert tomllib.loads(text)["torch"]["2.9"] == BEFORE | {
        "releases": ["2.9.0", "2.9.1", "2.9.2"],
        "python": ["3.13"],
        "pypi-cuda": "12.9",
        "cuda": {"linux_x86_64": ["12.6", "12.8", "12.9"], "win_amd64": ["12.6"]},
        "patch": {
            "2.9.0": BEFORE["patch"]["2.9.0"] | {"pypi-cuda": "12.8"},
            "2.9.1": {"python": ["3.12", "3.13"], "pypi-cuda": "12.8"},
        },
    }
    assert "# About the file." in text
    assert "# a remark" in text


def test_a_new_series_is_partial_and_a_second_run_changes_nothing():
    shown = listing("2.10.0", "cp314t", "cp314", "cp313") + listing("2.10.0", "cp313", "cp314", machine="aarch64")
    text = refresh(shown, cuda="13.0")
    entry = """\
[torch."2.10"]
releases = ["2.10.0"]
python = ["3.13", "3.14", "3.14t"]
python-x86-only = ["3.14t"]
pypi-cuda = "13.0"
cuda.linux_x86_64 = ["13.0"]
rocm = ["6.4"] # not seen; carried over
cxx11-abi = true
partial = true

"""
    assert text == DATA.replace("[cuda.", entry + "[cuda.").replace('"3.13"]', '"3.13", "3.14"]', 1)
    assert refresh(shown, cuda="13.0", data=text) == text
