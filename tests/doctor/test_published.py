"""Failures that users have reported, with the published wheels and the real torch."""

import os
import subprocess
from pathlib import Path

import pytest
from support.projects import TOOLS, install, output_of
from uv import find_uv_bin

from gpuwheel.toolchain.conda.install import install_packages

pytestmark = pytest.mark.slow


def add(python, *arguments):
    output_of(find_uv_bin(), "pip", "install", "--python", python, "--no-deps", *arguments)


def finding(gpuwheel, python, package, *flags, env=None):
    env = {"LD_LIBRARY_PATH": "", **(env or {})}
    reply = gpuwheel("doctor", package, "--interpreter", python, "--json", *flags, status=1, env=env).json
    return next(found for found in reply["findings"] if found["package"] == package)


def is_mended_by(gpuwheel, python, package, command):
    path = f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})
    return gpuwheel("doctor", package, "--interpreter", python, "--json").json["findings"] == []


def test_the_old_abi_is_mended_by_the_torch_that_is_named(gpuwheel, tmp_path):
    python = install(tmp_path / "env", "torch==2.8.0", "autoawq-kernels==0.0.9")
    found = finding(gpuwheel, python, "autoawq-kernels")
    assert found["kind"] == "cxx11-abi"
    (command,) = (fix["command"] for fix in found["fixes"] if "torch that it was built for" in fix["title"])
    assert is_mended_by(gpuwheel, python, "autoawq-kernels", command)


def test_another_torch_is_mended_by_the_release_that_goes_with_it(gpuwheel, tmp_path):
    add(python := install(tmp_path / "env", "torch==2.8.0", "numpy"), "torchvision==0.22.1")
    found = finding(gpuwheel, python, "torchvision")
    assert found["kind"] == "other-torch"
    assert is_mended_by(gpuwheel, python, "torchvision", found["fixes"][0]["command"])


def test_an_abort_on_import_is_an_error_and_a_skipped_extension_a_warning(gpuwheel, tmp_path):
    python = install(tmp_path / "env", "torch==2.9.0", "numpy", "torchao==0.12.0")
    assert finding(gpuwheel, python, "torchao")["kind"] in ("crash", "other-torch")
    add(python, "torchao==0.13.0")
    (found,) = gpuwheel("doctor", "torchao", "--interpreter", python, "--json").json["findings"]
    assert (found["kind"], found["severity"]) == ("other-torch", "warning")


def test_the_other_cuda_major(gpuwheel, tmp_path):
    add(python := install(tmp_path / "env", "torch==2.11.0", "numpy"), "xformers==0.0.35")
    assert finding(gpuwheel, python, "xformers")["kind"] == "cuda-major"


def test_an_older_nvjitlink_on_the_library_path(gpuwheel, tmp_path):
    add(python := install(tmp_path / "env", "torch==2.5.1"), f"--target={tmp_path}", "nvidia-nvjitlink-cu12==12.1.105")
    found = finding(gpuwheel, python, "torch", env={"LD_LIBRARY_PATH": str(tmp_path / "nvidia/nvjitlink/lib")})
    assert (found["kind"], found["fixes"][0]["command"]) == ("shadowed-library", "unset LD_LIBRARY_PATH")
    environment = gpuwheel("doctor", "--interpreter", python, "--json", env={"LD_LIBRARY_PATH": ""}).json["environment"]
    assert (environment["cxx11_abi"], environment["vendor_torch"]) == (False, False)


def test_torch_has_no_code_for_a_newer_gpu_and_needs_a_newer_driver(gpuwheel, tmp_path):
    python = install(tmp_path / "env", "torch==2.5.1")
    assert finding(gpuwheel, python, "torch", "--gpu=RTX 5090")["kind"] == "no-kernel-image"
    assert finding(gpuwheel, python, "torch", "--driver=470")["kind"] == "old-driver"


def test_condas_torch_for_the_cpu(gpuwheel, tmp_path):
    install_packages(TOOLS.store, tmp_path / "env", ["python 3.12.*", "pytorch 2.8.* cpu_generic*"])
    add(python := tmp_path / "env/bin/python", "xformers==0.0.32.post2")
    found = finding(gpuwheel, python, "xformers")
    assert (found["kind"], found["fixes"][0]["command"].split()[:2]) == ("cpu-torch", ["conda", "install"])


def test_a_library_that_torch_has_lost_comes_back_in_the_version_that_it_pins(gpuwheel, tmp_path):
    python = install(tmp_path / "env", "torch==2.11.0")
    freeze = (find_uv_bin(), "pip", "freeze", "--python", python)
    before = output_of(*freeze)
    output_of(find_uv_bin(), "pip", "uninstall", "--python", python, "nvidia-cufile")
    assert is_mended_by(gpuwheel, python, "torch", finding(gpuwheel, python, "torch")["fixes"][0]["command"])
    assert output_of(*freeze) == before


def test_a_package_for_a_newer_stable_abi_is_mended_by_an_older_release(gpuwheel, tmp_path):
    add(python := install(tmp_path / "env", "torch==2.8.0", "numpy"), "torchaudio==2.11.0")
    assert is_mended_by(gpuwheel, python, "torchaudio", finding(gpuwheel, python, "torchaudio")["fixes"][0]["command"])
