"""Files that are lost or overwritten. The real pip and uv break them, and run the advised commands."""

import os
import shutil

import pytest
from support.binaries import library
from support.environments import NEW_ABI, STRICT, extension, named
from support.files import write_files
from support.shop import NCCL

pytestmark = pytest.mark.compiler


def test_another_nccl_has_overwritten_that_of_torch(any_shop, doctor_env):
    any_shop.offer_torch()
    any_shop.install("torch", "nvidia-nccl-cu12")
    found = doctor_env.finding()
    assert (found["package"], found["kind"], len(found["fixes"])) == ("torch", "shared-files", 1)
    assert found["message"].startswith(f"nvidia-nccl-cu12 2.21 has overwritten files of nvidia-nccl-cu13 2.28: {NCCL}")
    any_shop.mend(found, "import torch")
    assert any_shop.findings() == []


@pytest.mark.slow
def test_removing_one_claimant_has_deleted_the_shared_file(any_shop, doctor_env):
    any_shop.offer_torch()
    any_shop.install("torch", "nvidia-nccl-cu12")
    any_shop.uninstall("nvidia-nccl-cu12")
    found = doctor_env.finding()
    assert found["message"].startswith(f"a file of nvidia-nccl-cu13 2.28 is missing: {NCCL}\n")
    any_shop.mend(found, "import torch")


def test_a_claimant_that_another_package_requires_stays_installed(shop, doctor_env):
    shop.offer_torch()
    shop.offer("boost", "1", {"boost.py": ""}, ["nvidia-nccl-cu12"])
    shop.install("torch", "boost")
    shop.mend(doctor_env.finding(), "import torch")
    shop.run('uv pip check --python "$PY"')
    (left,) = shop.findings()
    assert (left["severity"], left["fixes"]) == ("warning", [])
    assert "nvidia-nccl-cu12 is required by boost" in left["message"]


def test_a_library_in_another_version_than_torch_pins(shop, doctor_env):
    shop.offer_torch()
    shop.install("torch", "nvidia-nccl-cu13==2.29")
    found = doctor_env.finding()
    assert found["message"].startswith("toolkit 13 requires nvidia-nccl-cu13==2.28, and you have 2.29\n")
    shop.mend(found, "import torch")


def test_no_library_is_advised_that_would_overwrite_that_of_torch(shop, doctor_env):
    shop.offer_torch()
    shop.install("torch")
    doctor_env.install("runtime", "12", {"nvidia/cuda_runtime/lib/libcudart.so.12": named("libcudart.so.12")})
    binary = extension(NEW_ABI, needed=("libcudart.so.12", "libnccl.so.1"), rpath="$ORIGIN/../nvidia/cuda_runtime/lib")
    doctor_env.package(binary, start=STRICT)
    assert "nvidia-nccl" not in " ".join(doctor_env.finding("pkg")["commands"])


@pytest.mark.parametrize("size", [0, 200])
def test_a_damaged_torch_is_not_blamed_on_its_extensions(shop, doctor_env, size):
    shop.offer_torch()
    shop.install("torch")
    doctor_env.package(extension(NEW_ABI))
    os.truncate(doctor_env.site / "torch/lib/libc10.so", size)  # This damages the copy in uv's cache too.
    found = doctor_env.finding()
    assert (found["package"], found["kind"]) == ("torch", "damaged")
    shop.mend(found, "import torch")


def test_a_cpu_package_has_silently_replaced_the_gpu_one(shop, doctor_env):
    start = STRICT + "\nDEVICE = {!r}"
    shop.offer("runtime", "1", {"rt/__init__.py": start.format("cpu"), "rt/_C.so": library()})
    gpu_files = {"rt/_C.so": library(exports=("gpu",)), "rt/cuda.so": extension(needed=())}
    shop.offer("runtime_gpu", "1", {"rt/__init__.py": start.format("gpu"), **gpu_files})
    shop.install("runtime-gpu", "runtime")
    found = doctor_env.finding()
    assert [fix["title"] for fix in found["fixes"]] == [
        "Remove runtime 1, and install runtime-gpu 1 again",
        "Remove runtime-gpu 1, and install runtime 1 again",
    ]
    shop.mend(found, "import rt; assert rt.DEVICE == 'gpu'")


def test_three_packages_of_one_module_of_which_the_last_cannot_load(shop, doctor_env):
    for name, needed in (("cv_headless", ()), ("cv_contrib", ("libX.so.9",)), ("cv", ("libGL.so.9",))):
        shop.offer(name, "4", {"cv2/__init__.py": STRICT, "cv2/_C.so": library(needed=needed)})
    shop.offer("pkg", "1", {"pkg/__init__.py": "import cv2", "pkg/_C.so": extension(needed=())}, ["cv-headless"])
    shop.install("pkg", "cv-contrib", "cv")
    shop.mend(doctor_env.finding("pkg"), "import pkg")
    assert shop.findings() == []


def test_a_plain_package_is_imported_to_tell_which_copy_works(shop, doctor_env):
    for name, needed in (("cv_headless", ()), ("cv", ("libGL.so.9",))):
        shop.offer(name, "4", {"cv2/__init__.py": STRICT, "cv2/_C.so": library(needed=needed)})
    shop.install("cv-headless", "cv")
    shop.mend(doctor_env.finding(), "import cv2")


def test_a_package_that_shares_an_identical_file_is_restored_after_the_uninstall(shop, doctor_env):
    shop.offer("first", "1", {"both.py": "A = 1"})
    shop.offer("second", "1", {"both.py": "A = 22", "helper.py": "B = 1"})
    shop.offer("third", "1", {"helper.py": "B = 1"})
    shop.install("third", "first", "second")
    (found,) = shop.findings()
    shop.mend(found, "import both, helper; assert both.A == 1", choice=1)


@pytest.mark.slow
def test_two_registered_versions_of_one_package(any_shop, doctor_env):
    any_shop.offer("pkg", "2", {"pkg/__init__.py": "from .core import new", "pkg/core.py": "new = 2"})
    any_shop.install("pkg")
    # With the same size, and written in the same second, it would pass for the source of pip's .pyc.
    doctor_env.install("pkg", "1", {"pkg/core.py": "older = 1"})
    any_shop.mend(doctor_env.finding("pkg"), "import pkg")
    assert [path.name for path in doctor_env.site.glob("pkg-*")] == ["pkg-2.dist-info"]


@pytest.mark.parametrize(
    ("file", "contents", "state"),
    [
        ("pkg/core.py", None, "missing"),
        ("pkg/core.py", "", "empty"),
        ("pkg/core.py", "valve = 1", "changed"),
        ("pkg/table.json", None, "missing"),
        ("pkg/_C.so", None, "missing"),
        ("helper/__init__.py", None, "missing"),
    ],
)
def test_a_file_that_the_import_needs(shop, doctor_env, file, contents, state):
    start = f"{STRICT}\nfrom .core import value\nfrom helper import more\nopen(__path__[0] + '/table.json')"
    files = {"pkg/core.py": "value = 1", "pkg/table.json": "{}", "pkg/_C.so": extension(needed=())}
    shop.offer("pkg", "1", {"pkg/__init__.py": start, **files}, ["helper"])
    shop.offer("helper", "1", {"helper/__init__.py": "more = 1", "helper/rest.py": "pass"})
    shop.install("pkg")
    if contents is None:
        (doctor_env.site / file).unlink()
    else:
        (doctor_env.site / file).write_text(contents)
    found = doctor_env.finding("pkg")
    assert found["message"].splitlines()[0].endswith(f"is {state}: {file}")
    shop.mend(found, "import pkg")


def test_without_pip_and_uv_the_uv_of_gpuwheel_is_named(shop, doctor_env, tmp_path):
    shop.offer("pkg", "1", {"pkg/__init__.py": STRICT, "pkg/_C.so": library()})
    shop.install("pkg")
    shutil.rmtree(doctor_env.site / "pkg")
    doctor_env.env["PATH"] = str(tmp_path / "nothing")
    shop.mend(doctor_env.finding(), "import pkg")


def test_a_fault_that_the_import_never_met_is_not_blamed(doctor_env):
    files = {"pkg/__init__.py": "raise ImportError('no licence')", "pkg/unused.py": "pass"}
    doctor_env.install("pkg", "1", files)
    doctor_env.install("unrelated", "1", {"unrelated/lib.so": library()})
    for file in ("pkg/unused.py", "unrelated/lib.so"):
        (doctor_env.site / file).unlink()
    findings = doctor_env.doctor("pkg", "--json").json["findings"]
    assert [(found["kind"], found["severity"]) for found in findings] == [
        ("import-error", "error"),
        ("damaged", "warning"),
    ]
    assert findings[0]["fixes"] == []


def test_harmless_differences_are_not_reported(shop, doctor_env):
    site = doctor_env.site
    for name in ("one", "other"):
        shared = {"nvidia/__init__.py": "", "same.py": "pass", "space/__init__.py": f"# {name}"}
        stray = {"tests/conftest.py": f"# {name}", "README.md": name, f"{name}/__pycache__/m.pyc": name}
        doctor_env.install(
            name, "1", {f"{name}/tests/test_m.py": "pass", f"{name}/lib.so": library(), **shared, **stray}
        )
    for file in ("nvidia/__init__.py", "one/__pycache__/m.pyc", "one/tests/test_m.py"):
        (site / file).unlink()
    (site / "one/lib.so").write_bytes(library(exports=()))  # as after strip or patchelf

    doctor_env.install("unhashed", "1", {"same.py": "pass"})
    write_files(site, {"unhashed-1.dist-info/RECORD": 'same.py,,\n\n../../../bin/gone,sha256=x,1\n"a,b.pyc"\n'})
    doctor_env.install("condas", "1", {"condas/lib.so": library(), "condas-1.dist-info/INSTALLER": "conda"})
    doctor_env.install("older", "1", {"older/lib.so": library(), "older-1.dist-info/INSTALLER": "pip"})
    listing = '{"files": ["lib/python3.12/site-packages/older-1.dist-info/RECORD"]}'
    write_files(doctor_env.prefix, {"conda-meta/older-1-0.json": listing})
    for name in ("condas", "older"):
        shutil.rmtree(site / name)
    assert shop.findings() == []


@pytest.mark.parametrize("leftover", ["2.7.1+cu128", "2.9.0+cu128"])
@pytest.mark.usefixtures("in_process")
def test_only_the_leftover_metadata_of_another_torch_is_removed(shop, doctor_env, leftover):
    doctor_env.torch(leftover, symbols=(NEW_ABI, "more" * 99))
    doctor_env.torch()
    report = doctor_env.doctor("--json", status=0).json
    assert report["packages"][0]["version"] == "2.8.0+cu128"
    ((fix,),) = (found["fixes"] for found in report["findings"])
    shop.run(fix["command"])
    assert [path.name for path in doctor_env.site.glob("torch-*")] == ["torch-2.8.0+cu128.dist-info"]
    assert (shop.works("import torch"), shop.findings()) == (True, [])


@pytest.mark.usefixtures("in_process")
def test_nothing_is_removed_before_its_replacement_has_been_found(shop, doctor_env):
    doctor_env.install("private", "1", {"both.py": "A = 1"})
    doctor_env.install("labelled", "1+cu128", {"both.py": "A = 22"})
    (found,) = shop.findings()
    keeps_labelled, keeps_private = found["fixes"]
    assert keeps_labelled["title"].endswith("install labelled 1+cu128 again, from where it came")
    assert keeps_labelled["command"] == ""
    shop.folder.mkdir()
    with pytest.raises(AssertionError, match="private"):
        shop.run(keeps_private["command"])
    assert shop.works("import both")
