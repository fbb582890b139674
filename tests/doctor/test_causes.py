"""Each cause, with real libraries under the real loader."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
from support.binaries import compiled, fatbin, library
from support.environments import NEW_ABI, OLD_ABI, STRICT, extension, named
from support.files import write_files

from gpuwheel.core.versions import Release
from gpuwheel.doctor import examine
from gpuwheel.doctor import trial_import as trial
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.python.inspection import inspect_environment
from gpuwheel.wheels.installed import installed_packages

pytestmark = pytest.mark.compiler

UP_TO_2_7 = "_ZN3c104cuda9SetDeviceEa"
BUILD = "gpuwheel build pkg==1.0 --match PY --out OUT --set 'publish=[]'"
BUILD += " && uv pip install --python PY --reinstall-package=pkg OUT/*.whl"
BUILD_BESIDE = BUILD + " torch=={}"
NEWER = "uv pip install --python PY --only-binary=pkg 'pkg>1.0' torch=={}"


def diagnoses(doctor_env, **changes):
    """In this process, for a machine that is not this one."""
    environment = replace(inspect_environment(host := LocalHost(), doctor_env.python), **changes)
    packages = installed_packages(environment.path)
    return list(examine.examine(host, environment, packages, [packages["pkg"]]))[-1].diagnoses


def test_a_sound_environment_is_described_and_left_as_it_was(doctor_env):
    doctor_env.torch()
    doctor_env.with_gpus()
    doctor_env.package(extension(NEW_ABI, needed=("libc10.so", "libcudart.so.12")), requires=["torch==2.8.0"])
    doctor_env.install("plain", "1.0", {"plain/__init__.py": "raise SystemExit", "plain/m.so": library()})
    reply = doctor_env.doctor("--json", status=0).json
    assert (reply["findings"], [package["name"] for package in reply["packages"]]) == ([], ["torch", "pkg"])
    expected = {"python": "3.12", "torch": "2.8.0+cu128", "torch_build": "cu128", "cxx11_abi": True, "driver": "580.1"}
    found = reply["environment"]
    assert found.items() >= (expected | {"vendor_torch": False, "glibc": os.confstr("CS_GNU_LIBC_VERSION")[6:]}).items()
    assert found["gpus"] == [{"name": "NVIDIA L4", "arch": "89"}, {"name": "NVIDIA L40S", "arch": "89"}]
    assert found["libraries"]["libcudart.so.12"] == str(doctor_env.site / "nvidia/cuda_runtime/lib/libcudart.so.12")
    assert found["glibcxx"].startswith("3.4.")
    text = doctor_env.doctor(status=0).stdout
    assert "torch      2.8.0+cu128, for CUDA 12.8, new C++ ABI\n" in text
    assert text.endswith("No fault found in torch 2.8.0+cu128, pkg 1.0.\n")


def test_no_torch(doctor_env):
    doctor_env.package(extension(NEW_ABI), requires=["torch==2.8.0"])
    found = doctor_env.finding()
    assert (found["kind"], found["commands"]) == ("no-torch", ["uv pip install --python PY torch==2.8.0"])


@pytest.mark.parametrize(
    ("requires", "kinds"), [([], []), (["torch; extra == 'torch'"], []), (["torch"], ["no-torch"])]
)
@pytest.mark.parametrize("folder", ["pkg", "space/pkg"])
def test_a_bridge_to_torch_does_not_make_torch_necessary(doctor_env, folder, requires, kinds):
    bridge = library(imports=("aoti_torch_get_data_ptr",), exports=("PyInit_bridge",))
    files = {f"{folder}/__init__.py": STRICT, f"{folder}/_C.so": library(), f"{folder}/bridge.so": bridge}
    doctor_env.install("pkg", "1.0", files, requires)
    assert [found["kind"] for found in doctor_env.doctor("pkg", "--json", status=len(kinds)).json["findings"]] == kinds


def test_the_installed_torch_is_never_advised(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI, "_ZN3c107unknownEv"), requires=["torch==2.8.0"])
    assert doctor_env.finding()["commands"] == [NEWER.format("2.8.0+cu128"), BUILD_BESIDE.format("2.8.0+cu128")]


def test_the_other_abi(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(OLD_ABI), requires=["torch>=2.5.1"])
    found = doctor_env.finding()
    assert found["message"] == "pkg 1.0 is built for the old C++ ABI, and your torch 2.8.0+cu128 uses the new one"
    assert found["commands"] == [
        NEWER.format("2.8.0+cu128"),
        BUILD_BESIDE.format("2.8.0+cu128"),
        "uv pip install --python PY torch==2.5.1",
    ]


def test_another_torch(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI, UP_TO_2_7), requires=["torch==2.7.1"])
    found = doctor_env.finding()
    assert found["message"].splitlines() == [
        "pkg 1.0 is built for torch 2.7.1, and you have torch 2.8.0+cu128",
        "It lacks c10::cuda::SetDevice(signed char)",
    ]
    assert found["commands"] == [
        "uv pip install --python PY --only-binary=pkg pkg torch==2.8.0+cu128",
        BUILD_BESIDE.format("2.8.0+cu128"),
        "uv pip install --python PY torch==2.7.1",
    ]


def test_a_build_from_the_installers_cache_is_forgotten(doctor_env):
    doctor_env.torch()
    doctor_env.install("pip", "25.0", {"pip/__init__.py": ""})
    doctor_env.package(extension(NEW_ABI, UP_TO_2_7), tags="cp312-cp312-linux_x86_64")
    assert doctor_env.finding()["commands"][-1] == "PY -m pip cache remove pkg"


def test_a_vendors_torch(doctor_env):
    doctor_env.torch("2.8.0a0+5228986c39.nv25.6", "12.9")
    doctor_env.package(extension(NEW_ABI, UP_TO_2_7), version="1.0+cu12torch2.8")
    found = doctor_env.finding()
    assert (found["kind"], found["commands"]) == ("vendor-torch", [BUILD_BESIDE.format("2.8.0a0+5228986c39.nv25.6")])


def test_a_cpu_torch(doctor_env):
    doctor_env.torch("2.8.0+cpu", None)
    doctor_env.package(extension(NEW_ABI, needed=("libc10_cuda.so", "libcudart.so.12")), version="1.0+pt28cu126")
    found = doctor_env.finding()
    assert found["message"] == "pkg 1.0+pt28cu126 is built for CUDA, and your torch 2.8.0+cpu for the CPU only"
    assert found["commands"] == [
        "uv pip install --python PY --reinstall-package=torch --torch-backend=cu126 torch==2.8.0"
    ]


def test_a_cuda_torch_for_a_rocm_package(doctor_env):
    doctor_env.torch()
    doctor_env.package(library(imports=(NEW_ABI,), exports=(), needed=("libc10_hip.so",)))
    assert doctor_env.finding()["kind"] == "other-vendor"


def test_the_other_cuda_major(doctor_env):
    doctor_env.torch("2.11.0+cu130", "13.0")
    doctor_env.package(extension(NEW_ABI, needed=("libc10.so", "libcudart.so.11.0")))
    found = doctor_env.finding()
    assert found["message"] == "pkg 1.0 needs libcudart.so.11.0, of CUDA 11, and your torch 2.11.0+cu130 brings CUDA 13"
    assert found["commands"] == [
        NEWER.format("2.11.0+cu130"),
        BUILD_BESIDE.format("2.11.0+cu130"),
        "uv pip install --python PY nvidia-cuda-runtime-cu11 torch==2.11.0+cu130",
    ]


def test_a_library_that_is_installed_out_of_reach_and_the_command_that_mends_it(doctor_env):
    doctor_env.install("nvidia_nvjpeg_cu11", "11.9", {"nvidia/nvjpeg/lib/libnvjpeg.so.11": named("libnvjpeg.so.11")})
    doctor_env.package(extension(needed=("libnvjpeg.so.11",)), start=STRICT)
    found = doctor_env.finding()
    assert found["kind"] == "missing-library"
    subprocess.run(["sh", "-ec", f'{found["commands"][0]}; "$0" -c "import pkg"', doctor_env.python], check=True)


def test_a_missing_library_is_found_behind_a_packages_own_advice(doctor_env):
    start = """
        import ctypes, os
        for file in ("_C.so", "older.so"):
            try:
                ctypes.CDLL(os.path.dirname(__file__) + "/" + file)
            except OSError as error:
                cause = error
        raise ImportError("Read our guide. " * 100) from cause
    """
    files = {"pkg/_C.so": library(needed=("libavutil.so.59",)), "pkg/older.so": library(needed=("libavutil.so.58",))}
    doctor_env.install("pkg", "1.0", {"pkg/__init__.py": start, **files})
    assert doctor_env.finding("pkg")["message"] == "pkg 1.0 needs libavutil.so.58, which is not installed"


def test_a_missing_library_is_installed_as_the_package_pins_it(doctor_env):
    requires = ['nvidia-cudnn-cu12==9.10.2.21; platform_system == "Linux"', 'nvidia-cudnn-cu12==1; os_name == "nt"']
    doctor_env.package(extension(needed=("libcudnn.so.9", "libcudart.so.12")), requires=requires[::-1], start=STRICT)
    doctor_env.install("runtime", "12", {"nvidia/cuda_runtime/lib/libcudart.so.12": named("libcudart.so.12")})
    assert doctor_env.finding("pkg")["commands"] == ["uv pip install --python PY nvidia-cudnn-cu12==9.10.2.21"]


def test_the_gpu_code_of_a_plug_in_is_judged_though_the_import_leaves_it(doctor_env):
    doctor_env.package(extension(needed=("libcublasLt.so.11",), code="sm_80"), start="")
    findings = doctor_env.doctor("--gpu=H100", "--json").json["findings"]
    assert [(found["kind"], found["severity"]) for found in findings] == [
        ("no-kernel-image", "error"),
        ("missing-library", "warning"),
    ]


def test_the_driver_is_judged_for_a_library_beside_a_plain_module(doctor_env):
    doctor_env.install("runtime", "13", {"nvidia/cu13/lib/libcudart.so.13": named("libcudart.so.13")})
    files = {
        "pkg/__init__.py": STRICT,
        "pkg/_C.so": extension(needed=("libcudart.so.13",), rpath="$ORIGIN/../nvidia/cu13/lib"),
        "pkg/m.abi3.so": library(exports=("PyInit_m",)),
    }
    doctor_env.install("pkg", "1.0", files)
    assert doctor_env.finding("--driver=570")["kind"] == "old-driver"


def test_what_was_not_judged_is_not_called_sound(doctor_env):
    doctor_env.install(
        "pkg", "1.0", {"pkg/__init__.py": "", **{f"pkg/cuda{n}.so": extension(needed=()) for n in (12, 13)}}
    )
    text = doctor_env.doctor("--gpu=H100", status=0).stdout
    assert text.endswith("Not fully judged, since the import loads none of the libraries with GPU code: pkg 1.0.\n")
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI))
    (doctor_env.site / "torch" / "__init__.py").write_text("raise OSError")
    assert [package["unjudged"] for package in doctor_env.doctor("--json").json["packages"]] == [
        None,
        "torch does not import",
    ]


def test_a_torch_that_is_older_than_the_stable_abi_of_the_package(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension("aoti_torch_newer"))
    assert doctor_env.finding()["commands"] == [
        "uv pip install --python PY --only-binary=pkg 'pkg<1.0' torch==2.8.0+cu128",
        "uv pip install --python PY 'torch>2.8.0'",
        BUILD_BESIDE.format("2.8.0+cu128"),
    ]


def test_a_package_is_installed_again_only_from_where_it_came(doctor_env, tmp_path):
    def commands(origin):
        info = {"pkg-1.0+cu130.dist-info/direct_url.json": json.dumps(origin)}
        doctor_env.install("pkg", "1.0+cu130", {"pkg/cut.so": library(), **info})
        os.truncate(doctor_env.site / "pkg/cut.so", 200)
        return [command.partition(" --force-reinstall --no-deps ")[2] for command in doctor_env.finding()["commands"]]

    wheel = write_files(tmp_path, {"pkg.whl": ""}) / "pkg.whl"
    assert commands({"url": tmp_path.as_uri(), "dir_info": {"editable": True}}) == [f"--editable {tmp_path}"]
    assert commands({}) == ["pkg==1.0+cu130"]
    assert commands({"url": wheel.as_uri(), "archive_info": {}}) == [str(wheel)]
    wheel.unlink()
    assert commands({"url": wheel.as_uri(), "archive_info": {}}) == [""]


def test_each_environment_builds_into_a_folder_of_its_own(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(OLD_ABI))
    text = doctor_env.doctor().stdout
    assert "--out wheelhouse/pkg-cp312-torch2.8.0+cu128 " in text
    assert "If it has none, or another pkg, give a folder or git+URL@TAG." in text


@pytest.mark.parametrize(("exports", "severity"), [((), "error"), (("newer",), "warning")])
def test_a_system_library_shadows_the_environments(doctor_env, tmp_path, exports, severity):
    name, system = "libnvJitLink.so.12", tmp_path / "cuda-12.1" / "lib64"
    doctor_env.install(
        "nvidia_nvjitlink_cu12", "12.8", {f"nvidia/nvjitlink/lib/{name}": named(name, exports=("newer",))}
    )
    doctor_env.package(extension("newer", needed=(name,), rpath="$ORIGIN/../nvidia/nvjitlink/lib"), start=STRICT)
    doctor_env.env["LD_LIBRARY_PATH"] = f"/opt/other:{write_files(system, {name: named(name, exports=exports)})}"
    found = doctor_env.finding(status=int(severity == "error"))
    assert found["message"].startswith(f"pkg 1.0 gets {name} from {system} through LD_LIBRARY_PATH")
    assert (found["severity"], found["commands"]) == (severity, ["export LD_LIBRARY_PATH=/opt/other"])


@pytest.mark.parametrize(
    ("needed", "kind"),
    [(("libc.so.6", "GLIBC_2.99"), "old-glibc"), (("libstdc++.so.6", "GLIBCXX_3.4.99"), "old-libstdcxx")],
)
def test_a_system_that_is_too_old(doctor_env, needed, kind):
    doctor_env.package(extension(needed=(), versions=(needed,)))
    found = doctor_env.finding()
    assert (found["kind"], found["commands"]) == (kind, [BUILD])
    assert needed[1].partition("_")[2] in found["message"]


def test_an_executable_stack_fails_from_glibc_2_41_on(doctor_env):
    doctor_env.package(compiled("int unused;", "-Wl,-z,execstack"))
    assert diagnoses(doctor_env, glibc=Release((2, 40))) == []
    assert [diagnosis.kind for diagnosis in diagnoses(doctor_env, glibc=Release((2, 41)))] == ["executable-stack"]


def test_a_module_for_another_python_and_a_damaged_file(doctor_env):
    files = {"pkg/m.cpython-310-x86_64-linux-gnu.so": library(), "pkg/cut.so": library()[:200]}
    doctor_env.install("pkg", "1.0", files)
    other_python, damaged = doctor_env.doctor("--json").json["findings"]
    assert (other_python["kind"], damaged["kind"]) == ("other-python", "damaged")
    assert damaged["message"].endswith("They are so in its wheel, so installing that again will not help")
    assert damaged["fixes"] == []


def test_no_code_for_one_of_the_gpus(doctor_env):
    doctor_env.package(extension(needed=(), code="sm_80 sm_90a"))
    found = doctor_env.finding("--gpu=H200-SXM-141GB,RTX PRO 6000", "--driver=575")
    assert found["message"] == "nothing in pkg 1.0 runs on sm_120 (RTX PRO 6000); it has sm_80, sm_90a"
    assert found["commands"] == [BUILD.replace("--out", "--arch=9.0,12.0 --cuda=12.9 --out")]


def test_a_gpu_without_a_known_name_is_named_once(doctor_env):
    doctor_env.package(extension(needed=(), code="sm_80"))
    assert doctor_env.finding("--gpu=3.7")["message"] == "nothing in pkg 1.0 runs on sm_37; it has sm_80"


def test_no_code_in_some_files_is_a_warning(doctor_env):
    doctor_env.with_gpus()
    doctor_env.package(extension(needed=(), code="sm_80;sm_90a"))
    assert "sm_89 (NVIDIA L4) in 1 of 2" in doctor_env.finding(status=0)["message"]


@pytest.mark.parametrize(("gpu", "build"), [("V100", "cu126"), ("RTX 5090", "cu129")])
def test_torch_itself_has_no_code_for_the_gpu(doctor_env, gpu, build):
    doctor_env.torch(code=extension(code="sm_80 sm_90"))
    assert f"--torch-backend={build} torch==2.8.0" in doctor_env.finding(f"--gpu={gpu}")["commands"][0]


def test_for_another_machine_a_torch_is_named_and_not_left_to_uv(doctor_env):
    doctor_env.torch("2.5.1+cu124", "12.4", (OLD_ABI,), code=extension(code="sm_80 sm_90"))
    assert doctor_env.finding("--gpu=RTX 5090")["commands"][0].endswith("--torch-backend=cu128 torch==2.7.1")


def test_a_driver_that_is_too_old_for_torch_is_so_for_any_build_against_it(doctor_env):
    code = extension(NEW_ABI, code="sm_90", needed=("libc10.so", "libcudart.so.13"))
    doctor_env.torch("2.11.0+cu130", "13.0", code=code)
    doctor_env.package(code)
    of_torch, of_package = doctor_env.doctor("--gpu=H100", "--driver=550", "--json").json["findings"]
    assert "it needs driver 580, not 550, because it is built with CUDA 13" in of_torch["message"]
    assert "--torch-backend=cu129 torch==2.11.0" in of_torch["fixes"][0]["command"]
    assert of_package["fixes"] == of_torch["fixes"]


def test_ptx_that_is_newer_than_the_driver(doctor_env):
    doctor_env.with_gpus()
    doctor_env.package(library(exports=(), sections=((".nv_fatbin", fatbin("compute_80", ptx_version=(9, 2))),)))
    assert "PTX of CUDA 13.2, which takes driver 595, not 580" in doctor_env.finding()["message"]


def test_a_stub_in_place_of_the_driver(doctor_env, tmp_path):
    stub = compiled("int cuInit(int flags) { return 34; }", "-Wl,-soname,libcuda.so.1")
    doctor_env.env["LD_LIBRARY_PATH"] = str(write_files(tmp_path / "stubs", {"libcuda.so.1": stub}))
    found = doctor_env.finding()
    assert (found["package"], found["kind"]) == (None, "driver")
    assert found["message"].endswith("does not start: it is only the toolkit's stub")
    assert found["fixes"][0]["title"] == f"Keep the loader away from {tmp_path / 'stubs'}"


@pytest.mark.parametrize(
    ("start", "kind", "said"),
    [
        ("import os; os.abort()", "crash", "Python was killed by SIGABRT"),
        ("import ctypes; ctypes.string_at(0)", "crash", "Python was killed by SIGSEGV"),
        ("import os; os._exit(0)", "crash", "Python ended with status 0"),
        ("import einops", "import-error", "No module named 'einops'"),
    ],
)
def test_a_package_that_dies_leaves_the_next_one_examined(doctor_env, start, kind, said):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI), start=f"print('{{}}'); {start}", requires=["einops>=0.7"])
    doctor_env.install("zebra", "1.0", {"zebra/_C.so": extension(OLD_ABI)})
    first, second = doctor_env.doctor("--json").json["findings"]
    assert (first["kind"], second["package"]) == (kind, "zebra")
    assert said in first["message"]
    commands = [fix["command"].rpartition("python' ")[2] for fix in first["fixes"]]
    assert commands == (["'einops>=0.7' torch==2.8.0+cu128"] if kind == "import-error" else [])


def test_a_requirement_that_is_absent_keeps_its_extras_and_loses_its_marker(doctor_env):
    doctor_env.package(extension(needed=()), start="import jax", requires=['jax[cuda12]>=0.6; os_name == "posix"'])
    assert doctor_env.finding()["commands"] == ["uv pip install --python PY 'jax[cuda12]>=0.6'"]


def test_a_module_that_nothing_requires_is_not_mended_by_installing_again(doctor_env):
    doctor_env.package(
        extension(needed=()), start="import einops", requires=['x; python_version < "3.9"', 'y; extra == "a"']
    )
    assert [fix["title"] for fix in doctor_env.finding()["fixes"]] == ["Install the package that has einops"]


def test_a_crash_is_blamed_on_the_torch_that_the_package_names(doctor_env):
    doctor_env.torch()
    doctor_env.package(extension(NEW_ABI), version="1.0+cu128torch2.7")
    assert doctor_env.finding(status=0)["severity"] == "warning"
    doctor_env.package(extension(NEW_ABI), version="1.0+cu128torch2.7", start="import os; os.abort()")
    assert doctor_env.finding()["kind"] == "other-torch"


def test_an_import_that_hangs_is_ended(doctor_env, monkeypatch):
    monkeypatch.setattr(trial, "SECONDS", 1)
    doctor_env.package(extension(needed=()), start="import time; time.sleep(600)")
    assert diagnoses(doctor_env)[0].cause.splitlines() == [
        "`import pkg` fails, and doctor does not know the cause",
        "> it had not ended after 1 seconds",
    ]


def test_an_editable_install_is_rebuilt_from_its_folder(doctor_env, tmp_path):
    source = write_files(tmp_path / "source", {"src/pkg/__init__.py": STRICT, "src/pkg/_C.so": extension(OLD_ABI)})
    origin = json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}})
    info = {"pkg-1.0.dist-info/direct_url.json": origin, "pkg-1.0.dist-info/top_level.txt": "pkg"}
    doctor_env.torch()
    doctor_env.install("pkg", "1.0", {"__editable__.pkg.pth": str(source / "src"), **info})
    assert doctor_env.finding()["commands"][0].startswith(f"gpuwheel build {source} --match")


def test_a_package_goes_by_either_of_its_names_and_its_words_stay_text(doctor_env):
    start = r"raise RuntimeError('\x1b]0;title\x07::error::no')"
    doctor_env.install("Some_Name", "1.0", {"other/__init__.py": start, "other/_C.so": extension(needed=())})
    for name in ("other", "SOME.name==1.0"):
        assert r"RuntimeError: \x1b]0;title\x07::error::no" in doctor_env.doctor(name).stdout
    assert "did you mean 'some-name'?" in doctor_env.doctor("some-nme", status=2).stderr


def test_the_default_is_the_python_on_path_and_no_file_here_passes_for_a_module(doctor_env, gpuwheel):
    write_files(gpuwheel.folder / "here", {"json.py": "raise SystemExit", "torch/__init__.py": ""})
    env = {"PATH": f"{doctor_env.python.parent}:{os.defpath}", "PYTHONSAFEPATH": "1"}
    found = gpuwheel("doctor", "--json", env=env, cwd=gpuwheel.folder / "here").json["environment"]
    assert (found["interpreter"], found["torch"]) == (str(doctor_env.python), None)


@pytest.mark.parametrize(
    ("given", "message"), [("missing", "is not a Python or an environment"), ("/bin/true", "is not a working Python")]
)
def test_an_interpreter_that_is_none(gpuwheel, given, message):
    assert message in gpuwheel("doctor", f"--interpreter={given}", status=2).stderr
