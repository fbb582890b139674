"""Repairing wheels for Windows, with the real delvewheel, which also runs on Linux."""

import os
import re
import runpy
import sys
from pathlib import PurePosixPath

import pytest
from packaging.requirements import Requirement
from support.binaries import dll
from support.files import write_files, write_wheel
from support.projects import output_of

from gpuwheel.build.diagnose import diagnose
from gpuwheel.build.repair.dll_path import add_dll_folders, nvidia_folders
from gpuwheel.build.repair.windows import bundle_dlls
from gpuwheel.build.requirements import nvidia_requirements
from gpuwheel.core.errors import CommandError
from gpuwheel.core.versions import Release
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.tools import Cuda
from gpuwheel.wheels import archive
from gpuwheel.wheels.binary import Binary, read_binaries
from gpuwheel.wheels.linkage import Linkage

NAME = "pkg-1.0-cp312-cp312-win_amd64.whl"
NEVER_BUNDLED = (
    *("nvcuda.dll", "nvml.dll", "cudart64_12.dll", "cudart64_110.dll", "cublasLt64_13.dll", "nvrtc64_120_0.dll"),
    *("nvJitLink_120_0.dll", "cudnn64_9.dll", "cupti64_2025.1.1.dll", "c10.dll", "torch_cuda.dll"),
)


def repaired(folder, wheel, available, torch_dlls=()):
    """The unpacked result. `available` are the files in the one folder that is searched."""
    archive.unpack(wheel, unpacked := folder / "work" / "wheel")
    searched = [write_files(folder / "dlls", available)]
    bundle_dlls(LocalHost(), unpacked, archive.WheelName.parse(wheel.name), searched, torch_dlls, folder / "log")
    return unpacked


def needing(folder, *names):
    modules = {f"pkg/m{number}.pyd": dll(name) for number, name in enumerate(names)}
    return write_wheel(folder, NAME, {"pkg/__init__.py": "", **modules})


def bundled(unpacked):
    return sorted(re.sub(r"-[0-9a-f]{32}$", "", path.stem) for path in unpacked.glob("*.libs/*.dll"))


def test_only_what_nothing_else_provides_is_bundled(tmp_path):
    names = (*NEVER_BUNDLED, "cuda_utils.dll", "msvcp140.dll")
    available = dict.fromkeys((*names, "cufft64_11.dll"), dll()) | {"cuda_utils.dll": dll("cufft64_11.dll")}
    unpacked = repaired(tmp_path, needing(tmp_path, *names), available)
    assert bundled(unpacked) == ["cuda_utils", "msvcp140"]
    needed = {name for binary in read_binaries(unpacked) for name in binary.needed}
    assert {*NEVER_BUNDLED, "cufft64_11.dll"} < needed
    assert not any(os.fsencode(tmp_path) in path.read_bytes() for path in unpacked.rglob("*") if path.is_file())


def test_an_extension_of_torch_shares_its_openmp_and_its_cxx_runtime(tmp_path):
    names = ("libiomp5md.dll", "msvcp140.dll", "own.dll")
    unpacked = repaired(tmp_path, needing(tmp_path, *names), dict.fromkeys(names, dll()), ["libiomp5md.dll"])
    assert bundled(unpacked) == ["own"]


def test_a_dll_that_is_nowhere_is_named_with_the_fix(tmp_path):
    with pytest.raises(CommandError) as caught:
        repaired(tmp_path, needing(tmp_path, "lost.dll"), {})
    assert "Put the folder of lost.dll into PATH" in diagnose(caught.value.output).fix


@pytest.mark.slow
@pytest.mark.network
def test_a_published_extension_gets_the_dlls_that_torch_lacks(tmp_path):
    flags = ["--no-deps", "--python-version=3.12", "--platform=win_amd64", f"--dest={tmp_path}"]
    output_of(sys.executable, "-m", "pip", "download", *flags, "torchaudio==2.8.0")
    (wheel,) = tmp_path.glob("*.whl")
    archive.unpack(wheel, tmp_path / "before")
    before = {binary.path: binary.needed for binary in read_binaries(tmp_path / "before")}
    assert {"c10.dll", "torch_cpu.dll", "MSVCP140.dll"} <= {name for names in before.values() for name in names}
    ffmpeg = {name: dll() for names in before.values() for name in names if name.startswith("av")}
    unpacked = repaired(tmp_path, wheel, ffmpeg, ["libiomp5md.dll"])
    assert bundled(unpacked) == sorted(name.removesuffix(".dll") for name in ffmpeg)


@pytest.mark.parametrize(
    ("toolkit", "pins", "needed", "expected"),
    [
        ("12.8", ["cuda-cudart-dev=12.8.90=he0c23c2_1"], "cudart64_12.dll", "nvidia-cuda-runtime-cu12>=12.8,<13"),
        ("12.8", ["libcufft-dev=11.3.3.83=he0c23c2_1"], "cufft64_11.dll", "nvidia-cufft-cu12>=11.3,<12"),
        ("11.8", ["libcublas=11.11.3.6=00ff"], "cublas64_11.dll", "nvidia-cublas-cu11>=11.11,<12"),
        ("13.0", ["nvidia-cublas==13.1.0.3"], "cublasLt64_13.dll", "nvidia-cublas>=13.1,<14"),
        ("13.1", ["nvcc 13.1.115"], "cudart64_13.dll", "nvidia-cuda-runtime>=13.1,<14"),
        ("13.1", ["nvcc 13.1.115"], "nvrtc64_130_0.dll", "nvidia-cuda-nvrtc>=13,<14"),
    ],
)
def test_the_package_of_a_dll_is_required_within_its_major_version(tmp_path, toolkit, pins, needed, expected):
    cuda = Cuda(Release.parse(toolkit), tmp_path, tmp_path, tmp_path, pins, ())
    binary = Binary(PurePosixPath("m.pyd"), Linkage((needed, "nvcuda.dll", "nvml.dll"), format="pe"))
    assert nvidia_requirements(cuda, [binary], []) == [Requirement(expected)]


def test_the_folders_of_the_required_packages_are_searched(tmp_path, monkeypatch):
    folders = nvidia_folders(["cusparse64_12.dll", "nvcuda.dll", "own.dll"], 12)
    assert folders == ["nvidia/cusparse", "nvidia/nvjitlink"]
    add_dll_folders(tmp_path, "pkg", [], [*folders, *nvidia_folders(["cudart64_13.dll"], 13)])
    write_files(tmp_path, dict.fromkeys(("nvidia/cusparse/bin/a", "nvidia/cu13/bin/x86_64/a", "nvidia/npp/bin/a"), ""))
    added = []
    monkeypatch.setattr(os, "add_dll_directory", added.append, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path(tmp_path / "_pkg_dlls.py")
    assert [folder for folder in added if folder.startswith(str(tmp_path))] == [
        f"{tmp_path}/nvidia/{name}" for name in ("cusparse/bin", "cu13/bin", "cu13/bin/x86_64")
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b"\n"),
        (b"# coding: latin-1\n", b"@print\ndef f(): '\xe9'\n"),
        (b"\xef\xbb\xbf", b"import a\r\n"),
        (b"'''Two\r\nlines.'''\r\n", b"import a\r\n"),
        (b"'Text.'\nfrom __future__ import (\n    annotations,\n)\n", b"from . import m\n"),
    ],
)
def test_the_outermost_package_adds_them_before_anything_else(tmp_path, before, after):
    write_files(tmp_path, {"space/pkg/__init__.py": before + after, "space/pkg/sub/__init__.py": ""})
    add_dll_folders(tmp_path, "pkg", [Binary(PurePosixPath("space/pkg/sub/m.pyd"), None)], ["nvidia/cu13"])
    assert (tmp_path / "space/pkg/__init__.py").read_bytes() == before + b"import _pkg_dlls\n" + after
    assert not (tmp_path / "_pkg_dlls.pth").exists()


@pytest.mark.parametrize("module", ["m.pyd", "newer/m.pyd"])
def test_they_are_added_at_startup_where_no_package_can(tmp_path, module):
    write_files(tmp_path, {"newer/__init__.py": "syntax of a later Python"})
    add_dll_folders(tmp_path, "pkg", [Binary(PurePosixPath(module), None)], ["nvidia/cu13"])
    assert (tmp_path / "_pkg_dlls.pth").read_text() == "import _pkg_dlls\n"
