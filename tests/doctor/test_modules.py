"""Which package a name means, and which of its modules are imported."""

import json

import pytest
from support.binaries import library
from support.environments import NEW_ABI, OLD_ABI, STRICT, extension
from support.files import write_files
from support.projects import output_of

pytestmark = [pytest.mark.compiler, pytest.mark.usefixtures("in_process")]

FAILS = "raise RuntimeError('no licence')"


def install_editable(doctor_env, source, files, folder=""):
    write_files(source, files)
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    doctor_env.install("pkg", "1", {"_pkg.pth": f"{source / folder}\n", "pkg-1.dist-info/direct_url.json": origin})


@pytest.mark.parametrize(
    ("package", "module", "asked"),
    [
        ("flashinfer_python", "flashinfer", "flashinfer"),
        ("flashinfer_python", "flashinfer", "flashinfer-python"),
        ("flashinfer_python", "flashinfer", "flashinfer.single_decode"),
        ("nvidia_dali_cuda120", "nvidia.dali", "nvidia-dali-cuda120"),
        ("unlike", "pkg.lazy", "pkg.lazy"),
    ],
)
def test_a_package_without_binaries_is_imported_by_its_real_name(doctor_env, package, module, asked):
    files = {f"{module.replace('.', '/')}/__init__.py": FAILS, "build_backend.py": "raise SystemExit"}
    doctor_env.install(package, "1", {"pkg/__init__.py": "", **files})
    assert doctor_env.finding(asked)["message"].startswith(f"`import {module}` fails")


def test_a_package_of_which_nothing_was_imported_is_not_called_sound(doctor_env):
    doctor_env.install("meta", "1", {"meta.pth": "import os", "tests/__init__.py": FAILS})
    text = doctor_env.doctor("meta", status=0).stdout
    assert "Not fully judged, since doctor found no module of it to import: meta 1." in text
    assert "No fault found" not in text


@pytest.mark.parametrize("folder", ["", "python"])
def test_an_editable_install_is_found_through_its_pth_file(doctor_env, tmp_path, folder):
    files = {"inner/__init__.py": STRICT, "inner/_C.so": extension(OLD_ABI), "tests/__init__.py": FAILS}
    doctor_env.torch()
    install_editable(doctor_env, tmp_path / "source", {f"./{folder}/{name}": files[name] for name in files}, folder)
    assert doctor_env.finding()["kind"] == "cxx11-abi"


def test_a_stale_module_for_another_python_is_left_out(doctor_env, tmp_path):
    files = {
        "pkg/__init__.py": STRICT.replace("_C.so", "_C.cpython-312-x86_64-linux-gnu.so"),
        "pkg/_C.cpython-312-x86_64-linux-gnu.so": library(imports=(NEW_ABI,), needed=("libc10.so",)),
        "pkg/_C.cpython-310-x86_64-linux-gnu.so": library(imports=(OLD_ABI,), needed=("libc10.so",)),
    }
    doctor_env.torch()
    install_editable(doctor_env, tmp_path / "source", files)
    assert "No fault found in torch 2.8.0+cu128, pkg 1." in doctor_env.doctor(status=0).stdout


def test_a_module_of_a_namespace_means_the_package_that_has_it(doctor_env):
    doctor_env.install("nvidia_cublas", "1", {"nvidia/__init__.py": "", "nvidia/cublas/lib/libcublas.so": library()})
    assert "nvidia.dali" in doctor_env.doctor("nvidia.dali", status=2).stderr
    doctor_env.install("nvidia_dali_cuda120", "1", {"nvidia/dali/__init__.py": FAILS, "nvidia/dali/m.so": library()})
    assert doctor_env.finding("nvidia.dali")["package"] == doctor_env.finding("nvidia-dali-cuda120")["package"]
    error = doctor_env.doctor("nvidia", status=2).stderr
    assert "several packages have nvidia: nvidia-cublas, nvidia-dali-cuda120" in error


def test_bytecode_is_read_and_never_written(doctor_env, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    files = {"pkg/__init__.py": "from . import core", "pkg/core.py": FAILS, "hook.pth": "import hook", "hook.py": ""}
    doctor_env.install("pkg", "1", files)
    code = "import py_compile as p, sys; p.compile(sys.argv[1], invalidation_mode=p.PycInvalidationMode.UNCHECKED_HASH)"
    core = doctor_env.site / "pkg/core.py"
    output_of(doctor_env.python, "-Bc", code, core)
    core.write_text(FAILS.replace("no licence", "not cached"))
    before = set(doctor_env.prefix.rglob("*"))
    assert "no licence" in doctor_env.finding("pkg")["message"]
    assert set(doctor_env.prefix.rglob("*")) == before


WRAPS = "try:\n    import pkg\nexcept Exception as error:\n    raise RuntimeError('no backend') from error"


@pytest.mark.parametrize("start", ["import pkg", WRAPS])
def test_the_extension_in_which_a_package_fails_is_examined_too(doctor_env, start):
    doctor_env.torch()
    doctor_env.package(extension(OLD_ABI), start="raise RuntimeError('operator pkg::nms does not exist')")
    doctor_env.install("models", "1", {"models/__init__.py": start})
    outer, inner = doctor_env.doctor("models", "--json").json["findings"]
    assert outer["message"].startswith("`import models` fails in pkg 1.0, which does not import by itself")
    assert (outer["fixes"], inner["package"], inner["kind"]) == ([], "pkg", "cxx11-abi")


def test_an_extension_that_imports_by_itself_is_not_blamed(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI), start=f"def check(): {FAILS}")
    doctor_env.install("models", "1", {"models/__init__.py": "import pkg; pkg.check()"})
    assert "doctor does not know the cause" in doctor_env.finding("models")["message"]
