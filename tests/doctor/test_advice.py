"""What doctor knows, what it only passes on, and when it keeps its advice to itself."""

import os
import subprocess

import pytest
from support.binaries import compiled, library
from support.environments import NEW_ABI, OLD_ABI, STRICT, extension
from support.projects import output_of
from uv import find_uv_bin

pytestmark = pytest.mark.compiler

LOAD = "ctypes.CDLL(os.path.dirname(__file__) + '/_C.so')"
NUMPY_MODULE = """
#include <Python.h>
#include <numpy/arrayobject.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "old"};
PyMODINIT_FUNC PyInit_old(void) { import_array(); return PyModule_Create(&module); }
"""


def test_a_module_for_numpy_1_is_mended_by_the_numpy_that_is_named(doctor_env, tmp_path):
    install = (find_uv_bin(), "pip", "install", "--python", doctor_env.python)
    output_of(*install, f"--target={tmp_path / 'old'}", "numpy<2")
    output_of(*install, "numpy>=2,<3")
    doctor_env.install("old", "1", {"old.so": compiled(NUMPY_MODULE, f"-I{tmp_path}/old/numpy/core/include")})
    doctor_env.package(extension(needed=()), start="import old")
    found = doctor_env.finding("old")
    assert (found["kind"], found["commands"][0]) == ("other-numpy", "uv pip install --python PY 'numpy<2'")
    assert "gpuwheel build" not in " ".join(found["commands"])
    assert doctor_env.finding("pkg")["message"].startswith("old 1 needs numpy<2, and you have numpy 2.")

    doctor_env.install("modern", "1", {}, ["numpy>=2.1"])
    blocked = doctor_env.finding("old")
    assert blocked["message"].endswith("numpy<2 cannot be installed here, since modern requires numpy>=2.1")
    assert [fix["title"] for fix in blocked["fixes"]] == ["Try a newer release"]

    subprocess.run(found["fixes"][0]["command"], shell=True, check=True, env=os.environ | doctor_env.env)
    output_of(doctor_env.python, "-c", "import pkg")


def test_a_missing_device_link_is_not_mended_by_a_build(doctor_env):
    doctor_env.package(extension("__cudaRegisterLinkedBinary_1a_9_kernel_cu", needed=()))
    found = doctor_env.finding()
    assert (found["kind"], found["commands"]) == ("no-device-link", [""])
    assert "CUDA_RESOLVE_DEVICE_SYMBOLS" in found["fixes"][0]["note"]


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (
            "print('Hello'); raise ImportError('No licence.\\nCall us.')",
            "> Hello\n> ImportError: No licence.\n> Call us.",
        ),
        ("import torch._six", "> ModuleNotFoundError: No module named 'torch._six'"),
        ("import imp", "> ModuleNotFoundError: No module named 'imp'"),
        ("from .generated import x", "> ModuleNotFoundError: No module named 'pkg.generated'"),
        (STRICT, "undefined symbol: forgotten"),
    ],
)
def test_an_unknown_cause_gets_the_packages_own_words_and_no_advice(doctor_env, start, said):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI, "forgotten"), start=start, requires=["absent"])
    found = doctor_env.finding()
    assert found["message"].startswith("`import pkg` fails, and doctor does not know the cause\n")
    assert said in found["message"]
    assert found["fixes"] == []


@pytest.mark.parametrize(("requirement", "is_advised"), [("torch", True), ("torch==2.8.0", False)])
def test_a_crash_on_loading_is_put_down_to_torch_only_if_that_may_differ(doctor_env, requirement, is_advised):
    doctor_env.torch()
    source = (
        f"void {NEW_ABI}(); void use() {{ {NEW_ABI}(); }} __attribute__((constructor)) void f() {{ __builtin_trap(); }}"
    )
    binary = compiled(source, "-Wl,--no-as-needed", str(doctor_env.site / "torch/lib/libc10.so"))
    doctor_env.package(binary, start=STRICT, requires=[requirement])
    found = doctor_env.finding()
    assert (found["kind"], bool(found["fixes"])) == ("crash", is_advised)


def test_another_torch_is_not_blamed_for_a_module_that_is_absent(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI), version="1.0+cu128torch2.7", start="import einops")
    findings = doctor_env.doctor("--json").json["findings"]
    assert [(found["kind"], found["severity"]) for found in findings] == [
        ("import-error", "error"),
        ("other-torch", "warning"),
    ]


def test_no_build_is_advised_that_cannot_help(doctor_env):
    doctor_env.package(library(needed=("libavutil.so.59",)), start=STRICT)
    assert doctor_env.finding("pkg")["commands"] == [""]
    doctor_env.torch("2.11.0+cu130", "13.0")
    doctor_env.package(extension(NEW_ABI))
    (command,) = doctor_env.finding("--gpu=V100")["commands"]  # CUDA 13 cannot compile for it.
    assert command.endswith("--torch-backend=cu126 torch==2.11.0")


@pytest.mark.parametrize(
    ("start", "severity"),
    [
        ("import logging; logging.warning('Skipping import of cpp extensions')", "warning"),
        (f"import ctypes, os, torch.version as v\nif v.__version__ < '2.7': {LOAD}", "warning"),
        ("def load():\n if False: from . import _C\nload()", "warning"),
        (f"import ctypes, os\ntry: {LOAD}\nexcept OSError: print('No CUDA kernels, falling back')", "warning"),
        (f"import ctypes, os\ntry: {LOAD}\nexcept OSError: pass", "error"),
        (f"import ctypes, os\ndef run(): {LOAD}", "error"),
        ("import typing\nif typing.TYPE_CHECKING: from . import _C", "error"),
    ],
)
def test_only_an_extension_that_is_skipped_on_purpose_is_a_warning(doctor_env, start, severity):
    doctor_env.torch()
    doctor_env.package(extension(OLD_ABI), start=start)
    found = doctor_env.finding(status=int(severity == "error"))
    assert (found["kind"], found["severity"]) == ("cxx11-abi", severity)
    assert ("It skips that extension on purpose" in found["message"]) == (severity == "warning")


def test_a_library_for_each_torch_whose_name_is_put_together(doctor_env):
    """As torch-c-dlpack-ext does, it needs none of them beside a new torch."""
    doctor_env.torch()
    start = """
        import ctypes
        def load(minor, suffix):
            if minor < 8:
                ctypes.CDLL(f"{__path__[0]}/libaddon_torch2{minor}.{suffix}")
        load(8, "so")
    """
    files = {f"pkg/libaddon_torch2{minor}.so": extension(OLD_ABI) for minor in (4, 5)}
    doctor_env.install("pkg", "1.0", {"pkg/__init__.py": start, **files})
    assert "It skips that extension on purpose" in doctor_env.finding(status=0)["message"]


def test_what_torch_prints_is_not_taken_for_the_packages_words(doctor_env):
    doctor_env.torch()
    start = doctor_env.site / "torch/__init__.py"
    doctor_env.install("torch", "2.8.0+cu128", {"torch/__init__.py": start.read_text() + "\nprint('Skipping CUDA')"})
    doctor_env.package(extension(OLD_ABI), start="")
    assert doctor_env.finding()["severity"] == "error"


def test_a_package_that_finds_no_library_for_this_cuda_is_quoted(doctor_env):
    doctor_env.with_gpus()
    files = {f"pkg/cuda{major}.so": extension(needed=()) for major in (11, 12)}
    doctor_env.install("pkg", "1.0", {"pkg/__init__.py": "print('There is no binary for CUDA 13')", **files})
    found = doctor_env.finding(status=0)
    assert found["message"] == "pkg 1.0 imports, but loads none of its GPU code\n> There is no binary for CUDA 13"
