"""`--match` builds for one environment, against the torch that is there."""

import json
from pathlib import Path

import pytest
from support.environments import OLD_ABI
from support.files import write_files
from support.fleet import cells_of, package
from support.projects import member, output_of, tiny
from uv import find_uv_bin

pytestmark = pytest.mark.compiler

NGC = "2.8.0a0+5228986c39.nv25.6"
WIDE = 'torch = ["2.10", "2.11"]\nexclude = [{ python = "3.12" }]\nexpect-cells = 9\nimage = "builder"\n'
WIDE += "combine = true\n"  # A nightly's or a vendor's torch could not be combined.


def cell_of(doctor_env, *flags):
    (cell,) = doctor_env.gpuwheel("plan", "--match", doctor_env.prefix, *flags, "--json", env=doctor_env.env).json[
        "cells"
    ]
    return cell


def test_the_environment_replaces_the_whole_matrix(doctor_env):
    tiny(doctor_env.gpuwheel.folder, WIDE)
    doctor_env.torch("2.6.0+cu124", "12.4", (OLD_ABI, "_ZNSt7__cxx1112basic_stringIcE5clearEv"))  # as the real one
    assert cell_of(doctor_env)["archs"] == ["90"]  # no GPU here, so those of the settings
    doctor_env.with_gpus()
    cell = cell_of(doctor_env)
    assert (cell["id"], cell["archs"], cell["vendor_torch"]) == ("cp312-torch2.6.0-cu124-linux_x86_64", ["89"], False)
    assert (
        cell_of(doctor_env, "--arch=8.0", "--cuda=12.6").items()
        >= {"archs": ["80"], "toolkit": "12.6", "torch_build": "cu124"}.items()
    )


@pytest.mark.parametrize(
    ("version", "cuda", "expected"),
    [
        ("2.3.0a0+6ddf5cf85e.nv24.4", "12.4", "torch2.3.0.vendor-cu124-cxx11abitrue"),  # PyTorch never built that
        ("2.17.0.dev20261201+cu132", "13.2", "torch2.17.0.dev20261201-cu132"),
        ("2.8.0+cpu", None, "torch2.8.0-cpu"),
    ],
)
def test_any_torch(doctor_env, version, cuda, expected):
    tiny(doctor_env.gpuwheel.folder, WIDE)
    doctor_env.torch(version, cuda)
    assert cell_of(doctor_env)["id"] == f"cp312-{expected}-linux_x86_64"


def test_without_torch_the_driver_chooses_the_toolkit(doctor_env, gpuwheel):
    settings = tiny(gpuwheel.folder) / "gpuwheel.toml"
    assert cell_of(doctor_env)["id"] == "cp312-cu130-linux_x86_64"  # the only one of the settings
    settings.unlink()
    assert "--cuda 13.0" in gpuwheel("plan", "--match", doctor_env.prefix, env=doctor_env.env, status=2).stderr
    doctor_env.with_gpus()
    assert cell_of(doctor_env)["id"] == "cp312-cu130-linux_x86_64"


def test_each_package_of_a_fleet_takes_the_torch_only_if_it_uses_one(doctor_env):
    folder = doctor_env.gpuwheel.folder
    package(folder, "hidden", files={"csrc/ops.cu": "#include <ATen/ATen.h>"})
    package(folder, "optional", before="import torch")
    package(folder, "plain")
    write_files(folder, {"gpuwheel.toml": 'packages = ["hidden", { source = "optional", torch = [] }, "plain"]'})
    doctor_env.torch()
    ran = doctor_env.gpuwheel("plan", "--match", doctor_env.prefix, "--cuda=12.8", "--json", env=doctor_env.env)
    assert cells_of(ran) == {
        "hidden": ["cp312-torch2.8.0-cu128"],
        "optional": ["cp312-cu128"],
        "plain": ["cp312-cu128"],
    }


def test_what_cannot_be_matched(doctor_env, gpuwheel):
    tiny(gpuwheel.folder, files={"setup.py": "import torch"})
    assert "has none" in gpuwheel("build", "--match", doctor_env.prefix, status=2).stderr
    doctor_env.torch()
    for flag, message in (
        ("--python=3.13", "leave out --python"),
        ("--torch=2.8.0+cu126", "leave out --torch"),
        ("--cuda=13.0", "cannot be another major version than its CUDA 12.8"),
    ):
        assert message in gpuwheel("build", "--match", doctor_env.prefix, flag, status=2).stderr


@pytest.mark.skipif(not list(Path("/usr/include").glob("*/python3*/pyconfig.h")), reason="needs Debian's python3-dev")
def test_a_distributions_python_whose_headers_reach_into_the_system(gpuwheel, tmp_path):
    output_of(find_uv_bin(), "venv", "--python=/usr/bin/python3", tmp_path / "env")
    (built,) = gpuwheel("build", tiny(tmp_path / "source"), "--match", tmp_path / "env", "--json").json["wheels"]
    output_of(find_uv_bin(), "pip", "install", "--python", tmp_path / "env", built["path"])
    output_of(tmp_path / "env/bin/python", "-c", "import tiny")


def test_a_wheel_for_a_vendors_torch_is_built_against_it_and_pinned_to_it(doctor_env, gpuwheel):
    doctor_env.torch(NGC, "13.0", ("_ZN3c106vendorEv",))
    doctor_env.install("unrelated", "1", {"unrelated.py": ""})
    doctor_env.with_gpus()
    link = f"-Wl,--no-as-needed '{doctor_env.site}/torch/lib/libc10.so'"
    settings = f'environment = {{ TINY_FLAGS = "-arch=sm_80", LDFLAGS = "{link}" }}'
    source = tiny(gpuwheel.folder / "source", settings)
    start = "import importlib.util, torch\nassert not importlib.util.find_spec('unrelated')\n"
    (source / "setup.py").write_text(start + (source / "setup.py").read_text())
    with (source / "module.cpp").open("a") as module:
        module.write("namespace c10 { void vendor(); }\nvoid uses_torch() { c10::vendor(); }\n")
    before = sorted(path for path in doctor_env.prefix.rglob("*") if "__pycache__" not in path.parts)
    (built,) = gpuwheel("build", source, "--match", doctor_env.python, "--json", env=doctor_env.env).json["wheels"]
    assert before == sorted(path for path in doctor_env.prefix.rglob("*") if "__pycache__" not in path.parts)
    wheel = Path(built["path"])
    assert wheel.name == "tiny-1.0+cu130torch2.8.0.vendor-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert [line for line in member(wheel, "METADATA").decode().splitlines() if "Requires-Dist" in line] == [
        f"Requires-Dist: torch=={NGC}"
    ]
    assert "0 errors" in gpuwheel("check", wheel).stdout
    assert json.loads(Path(built["record"]).read_text())["matched"]
    assert "--match" in gpuwheel("build", source, "--locked=wheelhouse", status=2).stderr
    output_of(find_uv_bin(), "pip", "install", "--offline", "--python", doctor_env.python, wheel)
