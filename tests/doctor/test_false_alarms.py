"""Sound packages that look odd."""

import shutil

import pytest
from support.binaries import DRIVER, compiled, library
from support.environments import NEW_ABI, OLD_ABI, STRICT, extension, named
from support.files import write_files

pytestmark = pytest.mark.compiler


def findings(doctor_env, *arguments):
    return doctor_env.doctor(*arguments, "--json", status=0).json["findings"]


def test_a_library_that_only_an_optional_part_needs(doctor_env):
    doctor_env.torch()
    doctor_env.package(library(imports=(NEW_ABI,), exports=(), needed=("libc10.so", "libavcodec.so.1")))
    assert findings(doctor_env) == []


def test_libraries_for_other_torches_that_the_package_does_not_take(doctor_env):
    doctor_env.torch()
    files = {"pkg/__init__.py": STRICT, "pkg/_C.so": extension(NEW_ABI), "pkg/old.so": extension(OLD_ABI)}
    doctor_env.install("pkg", "1.0", files)
    assert findings(doctor_env) == []


def test_auditwheels_folder_is_no_module(doctor_env):
    files = {
        "faiss/__init__.py": STRICT,
        "faiss/_C.so": extension(needed=()),
        "faiss_gpu.libs/libz.so": named("libz.so"),
    }
    doctor_env.install("faiss_gpu", "1.0", files)
    assert findings(doctor_env) == []


def test_a_stray_module_for_another_python_is_only_a_warning(doctor_env):
    files = {"pkg/__init__.py": STRICT, "pkg/_C.so": extension(needed=())}
    doctor_env.install("pkg", "1.0", files | {"pkg/m.cpython-39-x86_64-linux-gnu.so": library()})
    assert doctor_env.finding(status=0)["message"] == "a part of pkg 1.0 is built for Python 3.9, and you have 3.12"


@pytest.mark.parametrize(("platform", "kinds"), [("manylinux_2_28_x86_64", []), ("linux_x86_64", ["no-gpu-code"])])
def test_a_published_wheel_without_gpu_code_is_meant_that_way(doctor_env, platform, kinds):
    doctor_env.torch()
    doctor_env.package(library(imports=(NEW_ABI,), exports=(), needed=("libc10.so",)), tags=f"cp312-cp312-{platform}")
    assert [found["kind"] for found in findings(doctor_env, "--gpu=H100")] == kinds


def test_a_package_on_a_relative_path_that_reads_its_arguments(doctor_env, gpuwheel):
    doctor_env.package(extension(needed=()), start="import argparse; argparse.ArgumentParser().parse_args()")
    (target := gpuwheel.folder / "target").mkdir()
    for path in doctor_env.site.glob("pkg*"):
        shutil.move(path, target)
    doctor_env.env["PYTHONPATH"] = "target"
    assert findings(doctor_env, "pkg") == []


def test_a_login_node_need_not_have_the_driver(doctor_env):
    doctor_env.package(extension(needed=("libcuda.so.99",)), start=STRICT)
    assert doctor_env.finding()["kind"] == "no-driver"
    assert doctor_env.finding("--gpu=A100", "--driver=570", status=0)["severity"] == "warning"


@pytest.mark.parametrize(("cuda", "kinds"), [(13000, []), (12020, ["old-driver"])])
@pytest.mark.usefixtures("in_process")
def test_cuda_compat_makes_an_old_driver_do(doctor_env, tmp_path, cuda, kinds):
    source = DRIVER.replace("580.1", "535.183.01") + f"int cuDriverGetVersion(int* v) {{ *v = {cuda}; return 0; }}"
    folder = write_files(tmp_path / "compat", dict.fromkeys(("libcuda.so.1", "libnvidia-ml.so.1"), compiled(source)))
    doctor_env.env["LD_LIBRARY_PATH"] = str(folder)
    code = extension(NEW_ABI, code="sm_89", needed=("libc10.so", "libcudart.so.13"))
    doctor_env.torch("2.9.0a0+145a3a7bda.nv25.10", "13.0", code=code)
    report = doctor_env.doctor("--json", status=len(kinds)).json
    assert ([found["kind"] for found in report["findings"]], report["environment"]["driver"]) == (kinds, "535.183.01")


@pytest.mark.parametrize(("major", "folder"), [(12, "curand"), (13, "cu13")])
@pytest.mark.usefixtures("in_process")
def test_a_library_with_one_name_in_two_cudas(doctor_env, major, folder):
    name, runtime = "libcurand.so.10", f"libcudart.so.{major}"
    for each in ("curand", "cu13"):
        doctor_env.install(f"nvidia_{each}", "10", {f"nvidia/{each}/lib/{name}": named(name)})
    doctor_env.install("runtime", "1", {f"runtime/{runtime}": named(runtime)})
    doctor_env.package(extension(needed=(runtime, name), rpath=f"$ORIGIN/../runtime:$ORIGIN/../nvidia/{folder}/lib"))
    assert findings(doctor_env, "pkg") == []
    doctor_env.package(extension(needed=(runtime, name), rpath="$ORIGIN/../runtime"), start=STRICT)
    assert doctor_env.finding("pkg")["commands"][0].endswith(f"/nvidia/{folder}/lib'")
