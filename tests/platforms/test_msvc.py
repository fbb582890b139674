"""Choosing MSVC, and what a build on Windows is told: all that needs no Windows."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.failed_try import remedy_for
from support.files import write_files

from gpuwheel.build import variables
from gpuwheel.build.diagnose import diagnose
from gpuwheel.build.shim import path_without_cuda, write_shim
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.system import Windows
from gpuwheel.core.versions import Python, Release
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.cuda.toolkit import conda_specs, cuda_in, provision_cuda
from gpuwheel.toolchain.msvc.toolchain import Msvc, MsvcToolchain
from gpuwheel.toolchain.msvc.toolsets import choose_toolset, toolsets_in
from gpuwheel.toolchain.store import Installed, ToolStore
from gpuwheel.toolchain.tools import CondaPackages

MSVC = Msvc(Path("vs/cl"), Path("vs/cl"), {}, (), vcvars=dict.fromkeys(("PATH", "INCLUDE", "LIB", "LIBPATH"), "vs"))


@pytest.fixture
def variables_of(tmp_path, monkeypatch):
    """Gives the variables of a build with some tools and MSVC, each as a list."""
    monkeypatch.setattr(variables, "SYSTEM", Windows())

    def of(*tools):
        env = variables.of_tools([*tools, MSVC], Workspace(tmp_path), ["git"])
        return {name: re.split("[:;]", value) for name, value in env.items()}

    return of


def toolsets(folder, *versions):
    files = {f"VC/Tools/MSVC/{version}/bin/Hostx64/x64/cl.exe": "" for version in versions}
    return toolsets_in([write_files(folder, files | {"VC/Tools/MSVC/14.49.1/lib/left-behind.lib": ""})])


@pytest.mark.parametrize(
    ("toolkit", "expected"),
    [
        ("11.8", "14.39.33519"),
        ("12.4", "14.44.35207"),
        ("13.1", "14.44.35207"),
        ("13.2", "14.50.35717"),
        (None, "14.50.35717"),
    ],
)
def test_the_newest_toolset_that_nvcc_accepts_is_chosen(tmp_path, toolkit, expected):
    found = toolsets(tmp_path, "14.29.30133", "14.50.35717", "14.39.33519", "14.44.35207")
    assert str(choose_toolset(found, toolkit and Release.parse(toolkit)).version) == expected


def test_a_record_names_the_toolset(tmp_path):
    found = toolsets(tmp_path, "14.29.30133", "14.44.35207")
    assert choose_toolset(found, Release((12, 8)), ["msvc=14.29.30133", "windows-sdk=10.0.26100.0"]) == found[0]


@pytest.mark.parametrize(
    ("versions", "locked", "message"),
    [
        ((), (), "MSVC is not installed"),
        (("14.44.35207",), (), "CUDA 12.1 needs MSVC 14.10 to 14.39; this machine has 14.44.35207"),
        (("14.39.33519",), ("msvc=14.29.30133",), "the record names MSVC 14.29.30133; this machine has 14.39.33519"),
    ],
)
def test_no_fitting_toolset_is_an_error(tmp_path, versions, locked, message):
    with pytest.raises(GpuwheelError) as caught:
        choose_toolset(toolsets(tmp_path, *versions), Release((12, 1)), locked)
    assert caught.value.message == message
    assert "Visual Studio Installer" in caught.value.fix


def test_windows_has_no_package_for_the_driver():
    specs = conda_specs(None, Platform.WIN_AMD64, Release((12, 8)), ["cublas", "cudart", "driver"])
    assert specs == [
        "cuda-version=12.8",
        "cuda-nvcc-impl",
        "cuda-cccl",
        "cuda-cudart-static",
        "libcublas-dev",
        "cuda-cudart-dev",
    ]


@pytest.mark.parametrize(
    ("root", "lib", "cccl"),
    [
        ("Library", "lib", "include/targets/x64"),
        ("Library", "lib/x64", "include/targets/x64/cccl"),
        ("nvidia/cu13", "lib/x64", "include/cccl"),
        (".", "lib/x64", "include"),
    ],
)
def test_every_source_of_cuda_looks_like_nvidias_installation(tmp_path, variables_of, root, lib, cccl):
    root = write_files(
        tmp_path / "cuda" / root, dict.fromkeys((f"{lib}/cudart.lib", "include/cuda.h", f"{cccl}/a", "bin/a"), "")
    )
    downloaded = cuda_in(Installed(tmp_path / "cuda", ()), Platform.WIN_AMD64, Release((13, 0)))
    cuda = MsvcToolchain(SimpleNamespace(cuda=lambda *_: downloaded), MSVC).cuda(Release((13, 0)), ())
    workspace = Workspace(tmp_path)
    write_shim(workspace.shim, [MSVC, cuda])
    assert all((workspace.shim / name).is_file() for name in ("lib/x64/cudart.lib", "include/cuda.h"))
    env = variables_of(cuda)
    assert str(root / cccl) in env["INCLUDE"]
    assert env["LIB"] == [str(root / lib), "vs"]
    assert env["PATH"] == [str(workspace.shim / "bin"), str(workspace.venv / "Scripts"), str(root / "bin"), "vs", "git"]
    assert env["CUDAHOSTCXX"] == ["vs/cl"]


def test_conda_packages_are_found_below_library_and_before_msvcs_folders(variables_of):
    base = SimpleNamespace(conda_packages=lambda *_: CondaPackages(Path("env"), ()))
    env = variables_of(MsvcToolchain(base, MSVC).conda_packages(["lz4-c"], Python(12)))
    assert env["PATH"][2:] == ["env/Library/bin", "env/Scripts", "vs", "git"]
    assert env["INCLUDE"] == ["env/Library/include", "vs"]
    assert env["LIB"] == ["env/Library/lib", "vs"]
    assert env["CMAKE_PREFIX_PATH"] == ["env/Library"]
    assert (env["CC"], env["LIBPATH"]) == (["cl"], ["vs"])


@pytest.mark.slow
@pytest.mark.network
def test_nvidias_wheels_for_windows_have_that_layout(tmp_path):
    store = ToolStore(tmp_path, LocalHost(), locked={"cuda": ["nvidia-cuda-runtime==13.0.96"]})
    cuda = provision_cuda(store, Platform.WIN_AMD64, Release((13, 0)), ())
    assert {"cuda.lib", "cudart.lib"} <= {path.name for path in cuda.lib.iterdir()}
    assert (cuda.include / "cuda_runtime.h").is_file()


def test_an_installed_cuda_is_taken_off_the_path(tmp_path):
    write_files(tmp_path, {"cuda/nvcc.exe": "", "git/git.exe": ""})
    assert path_without_cuda(f"{tmp_path}/cuda:{tmp_path}/git", tmp_path / "mirrors") == [f"{tmp_path}/git"]


@pytest.mark.parametrize(
    "line",
    [
        r"C:\a\m.cpp(3): fatal error C1083: Cannot open include file: 'cufft.h': No such file or directory",
        "LINK : fatal error LNK1181: cannot open input file 'cufft.lib'",
    ],
)
def test_a_library_that_msvc_misses_is_fetched(tmp_path, line):
    assert diagnose(output := f"building\n{line}\nerror: command failed with exit code 2").excerpt == line
    assert remedy_for(tmp_path, output).libraries == ("cufft",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'-IC:\a\b  -I"C:\Program Files\c" \\host\d', [r"-IC:\a\b", r"-IC:\Program Files\c", r"\\host\d"]),
        (r'-DA=\"b\" "c:\d e\\" f', ['-DA="b"', "c:\\d e\\", "f"]),
    ],
)
def test_backslashes_in_a_command_line_are_kept(line, words):
    assert Windows().split(line) == words
