"""Requirements, RPATHs and labels, worked out from descriptions of binaries."""

from pathlib import PurePosixPath

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpuwheel.build.diagnose import diagnose
from gpuwheel.build.finish import labelled
from gpuwheel.build.repair.rpath import wanted_rpath
from gpuwheel.build.requirements import check_torch_allowed, merge, nvidia_requirements, torch_requirement
from gpuwheel.core.cell import Accelerator, Cell, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python, Release, Torch
from gpuwheel.toolchain.tools import Cuda
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.linkage import Import, Linkage


def binary(path="pkg/_C.so", needed=(), rpath=(), imports=()):
    return Binary(PurePosixPath(path), Linkage(tuple(needed), tuple(rpath), tuple(map(Import, imports))), ())


@pytest.mark.parametrize(
    ("version", "symbol", "abi", "expected"),
    [
        ("2.11.1+cu130", "_ZN3c105Error4whatEv", None, "torch>=2.11.1,<2.12"),
        ("2.11.0", "aoti_torch_get_size", None, "torch>=2.11.0"),
        ("2.12.0.dev20260301+cu130", "_ZN2at5emptyEv", None, "torch==2.12.0.dev20260301"),
        ("2.11.0", "_ZN2at5emptyEv", False, "torch"),
        ("2.11.0", "malloc", None, None),
    ],
)
def test_the_torch_pin_is_as_tight_as_the_abi_needs(version, symbol, abi, expected):
    cell = Cell(Python(12), Torch.parse("2.11"), Accelerator("cuda", Release((13, 0))), abi, Platform.LINUX_X86_64)
    assert torch_requirement(cell, Version(version), [binary(imports=[symbol])]) == (expected and Requirement(expected))


def test_nvidias_packages_are_bounded_unless_torch_brings_them(tmp_path):
    (tmp_path / "libcufft.so.11").symlink_to("libcufft.so.11.3.3.83")
    cuda = Cuda(Release((12, 8)), tmp_path, tmp_path, tmp_path, (), ())
    binaries = [binary(needed=["libcufft.so.11", "libcudart.so.12", "libcuda.so.1"])]
    assert nvidia_requirements(cuda, binaries, ["nvidia-cuda-runtime-cu12"]) == [
        Requirement("nvidia-cufft-cu12>=11.3,<12")
    ]


def test_derived_requirements_narrow_and_configured_ones_replace():
    own, derived, configured = (
        [*map(Requirement, texts)] for texts in (["Torch>=2", "numpy", "numpy; extra == 'a'"], ["torch<3"], ["numpy<2"])
    )
    assert list(map(str, merge(own, derived, configured))) == ["Torch<3,>=2", 'numpy; extra == "a"', "numpy<2"]


def test_a_project_that_rules_out_the_cells_torch_fails():
    with pytest.raises(GpuwheelError, match=r"rules out the torch 2\.11"):
        check_torch_allowed([Requirement("torch<2.9")], Version("2.11.0"))


@pytest.mark.parametrize(
    ("cuda", "folders"),
    [(12, ["nvidia/cuda_runtime", "nvidia/cublas", "nvidia/nccl"]), (13, ["nvidia/cu13", "nvidia/nccl"])],
)
def test_the_rpath_reaches_each_needed_library_from_where_the_file_is_installed(cuda, folders):
    needed = ["libown.so", "libc10.so", "libcudart.so.0", "libcublas.so.0", "libnccl.so.2", "libcuda.so.1"]
    module = binary("a-1.data/platlib/pkg/sub/_C.so", needed, ["/build/lib", "", "$ORIGIN/kept"])
    assert wanted_rpath(module, [module, binary("pkg/lib/libown.so")], {"libc10.so"}, cuda) == (
        "$ORIGIN/kept",
        "$ORIGIN/../lib",
        *(f"$ORIGIN/../../{folder}/lib" for folder in ("torch", *folders)),
    )


@pytest.mark.parametrize(
    ("version", "label", "expected"),
    [
        ("1.0", "cu130", "1.0+cu130"),
        ("1.0+g12", "cu130", "1.0+g12.cu130"),
        ("1.0+cu130", "cu130", "1.0+cu130"),
        ("1", "", "1"),
    ],
)
def test_a_label_joins_the_projects_own(version, label, expected):
    assert str(labelled(Version(version), label)) == expected


def test_a_compilers_error_outranks_what_its_callers_say():
    output = "error: noise\n\x1b[1ma.cpp:3:1: fatal error: zlib.h: No such file\x1b[0m\n  3 | #include\nError: x"
    diagnosis = diagnose(output)
    assert diagnosis.excerpt == "a.cpp:3:1: fatal error: zlib.h: No such file\n  3 | #include"
    assert "cannot find zlib.h" in diagnosis.fix
