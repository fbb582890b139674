"""Which build a combined wheel takes, and what it says if none fits."""

import pytest
from packaging.version import Version
from support.combined import Site, combined

from gpuwheel.core.cell import Accelerator
from gpuwheel.wheels.choice import build_for
from gpuwheel.wheels.combined import contents_of
from gpuwheel.wheels.wheel import read_wheel

MANY = [("2.6", "cu124"), ("2.6", "cu126"), ("2.8", "cpu"), ("2.8", "cu126"), ("2.8", "cu129"), ("2.8", "rocm6.4")]
MANY += [("2.10", "cu128"), ("2.10", "cu130")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return combined(tmp_path_factory.mktemp("many"), builds=MANY)


@pytest.mark.parametrize("start", ["", "import torch; "])
@pytest.mark.parametrize(
    ("version", "cuda", "hip", "cxx11_abi", "expected"),
    [
        ("2.10.0+cu130", "13.0", None, True, "cu130-torch2.10"),
        ("2.10.0", "12.8", None, True, "cu128-torch2.10"),
        ("2.10.1+cu126", "12.6", None, True, "cu128-torch2.10"),
        ("2.8.0+cu128", "12.8", None, True, "cu126-torch2.8"),
        ("2.8.0+cu129", "12.9", None, True, "cu129-torch2.8"),
        ("2.8.0+cpu", None, None, True, "cpu-torch2.8"),
        ("2.8.0+rocm6.4", None, "6.4.43482-0f2d60242", True, "rocm6.4-torch2.8"),
        ("2.6.0", "12.4", None, False, "cu124-torch2.6"),
        ("2.6.0.post100", "12.4", None, True, "cu126-torch2.6"),
        ("2.9.0+cu128", "12.8", None, True, None),
        ("2.1.0+cu121", "12.1", None, True, None),
        ("2.8.0+cu130", "13.0", None, True, None),
        ("2.8.0+cu128", "12.8", None, False, None),
        ("2.10.0+cpu", None, None, True, None),
        ("2.10.0+rocm7.1", None, "7.1.25424", True, None),
        ("2.10.0.dev20251101+cu128", "12.8", None, True, None),
        ("2.8.0a0+5228986c39.nv25.06", "12.9", None, True, None),
    ],
)
def test_the_build_fits_the_installed_torch(wheel, tmp_path, start, version, cuda, hip, cxx11_abi, expected):
    site = Site(tmp_path).install(wheel).torch(version, cuda, hip, cxx11_abi=cxx11_abi)
    code = f"{start}import demo; print(demo.which())"
    if expected:
        assert site.run(code) == expected
    else:
        assert "ImportError: demo 1.0 has no build for this environment" in site.run(code, status=1)

    accelerator = Accelerator.parse(cuda or (f"rocm{hip[:3]}" if hip else "cpu"))
    build = build_for(contents_of(read_wheel(wheel)), Version(version), accelerator, cxx11_abi)
    assert (build and build.name) == expected


def test_the_error_says_what_is_installed_what_the_wheel_has_and_what_to_do(tmp_path):
    site = Site(tmp_path / "site").install(combined(tmp_path))
    assert "has no build for this environment: torch is not installed." in site.run("import demo", status=1)
    error = site.torch("2.9.1+cu128", "12.8").run("import demo", status=1)
    assert error[error.index("ImportError: demo") :].splitlines() == [
        "ImportError: demo 1.0 has no build for this environment: "
        "the installed torch is 2.9.1+cu128 for CUDA 12.8, with the new C++ ABI.",
        "It has builds for:",
        "  torch>=2.8.0,<2.9 for CUDA 12.8, with the new C++ ABI",
        "  torch>=2.10.0,<2.11 for CUDA 12.8, with the new C++ ABI",
        "  torch>=2.11.0,<2.12 for CUDA 13.0, with the new C++ ABI",
        "Install one of those torches, or a release of demo that has a build for yours, or build demo from its source.",
    ]


def test_a_wheel_of_cpu_builds_serves_a_torch_for_any_gpu(tmp_path):
    site = Site(tmp_path / "site").install(combined(tmp_path, builds=[("2.8", "cpu"), ("2.10", "cpu")]))
    assert site.torch("2.10.0", "12.8").run("import demo; print(demo.which())") == "cpu-torch2.10"


def test_a_mock_of_torch_is_not_asked(tmp_path):
    site = Site(tmp_path / "site").install(combined(tmp_path)).torch("2.10.0+cu128")
    mocking = "import sys, unittest.mock; sys.modules['torch'] = unittest.mock.MagicMock()"
    assert site.run(f"{mocking}; import demo; print(demo.which())") == "cu128-torch2.10"


def test_a_torch_without_its_usual_files_is_asked(tmp_path):
    site = Site(tmp_path / "site").install(combined(tmp_path)).torch("2.10.0+cu128")
    (site.folder / "torch/lib/libc10.so").unlink()
    assert site.run("import demo; print(demo.which())") == "cu128-torch2.10"
