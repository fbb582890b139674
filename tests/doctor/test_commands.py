"""An advised command leaves the user's torch alone, and suits the way that Python was installed."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.binaries import library
from support.combined import torch_files
from support.environments import NEW_ABI, STRICT, extension
from support.files import write_files
from support.projects import TOOLS, output_of, tiny

from gpuwheel.core.versions import Python

pytestmark = [pytest.mark.compiler, pytest.mark.usefixtures("in_process")]

UV = "uv pip install --python PY"
HAS_OLD_TORCH = "import torch; assert torch.__version__ == '2.8.0+cu128'"


def install_torch(doctor_env, version):
    label = version.partition("+")[2]
    cuda = f"{label[2:4]}.{label[4]}" if label.startswith("cu") else None
    hip = label.removeprefix("rocm") if label.startswith("rocm") else None
    doctor_env.install("torch", version, torch_files(version, cuda, hip))


def install_without_gpu_code(doctor_env, name, version, symbol, requires=(), origin=None):
    files = {f"{name}/__init__.py": "", f"{name}/_C.so": library(imports=(NEW_ABI, symbol), exports=())}
    if origin:
        files[f"{name}-{version}.dist-info/direct_url.json"] = json.dumps(origin)
    doctor_env.install(name, version, files, requires)


def commands_by_title(found):
    return {fix["title"]: command for fix, command in zip(found["fixes"], found["commands"], strict=True)}


@pytest.fixture
def two_torches(any_shop):
    for version in ("2.8.0", "2.9.0"):
        any_shop.offer("torch", version, torch_files(f"{version}+cu128"))
    any_shop.install("torch==2.8.0")
    return any_shop


def test_only_the_requirement_with_the_missing_module_is_installed_and_torch_stays(two_torches, doctor_env):
    two_torches.offer("helper_python", "1", {"helper.py": ""}, ["torch"])
    two_torches.offer("helper_python", "2", {"helper.py": ""}, ["torch==2.9.0"])
    doctor_env.package(library(), start="import helper", requires=["opencv-python", "helper-python"])
    found = doctor_env.finding("pkg")
    assert found["fixes"][0]["note"] == "It also lacks opencv-python, and may need more next."
    two_torches.mend(found, f"import pkg; {HAS_OLD_TORCH}")


@pytest.mark.parametrize(
    ("name", "old", "right", "later"),
    [("torchaudio", "2.7.1", "2.8.0", "2.8.1"), ("torchvision", "0.22.1", "0.23.0", "0.24.0")],
)
def test_a_later_release_that_pins_no_torch_is_not_the_one_for_this_torch(
    two_torches, doctor_env, name, old, right, later
):
    two_torches.offer(name, right, {f"{name}/__init__.py": "fits = True"}, ["torch==2.8.0"])
    two_torches.offer(name, later, {f"{name}/__init__.py": "raise ImportError"})
    install_without_gpu_code(doctor_env, name, old, "_ZN3c104goneEv", ["torch==2.7.1"])
    found = doctor_env.finding(name)
    assert "gpuwheel build" not in " ".join(found["commands"])
    two_torches.mend(found, f"from {name} import fits; {HAS_OLD_TORCH}")


@pytest.mark.parametrize(("torch", "wanted"), [("2.11.0", "<=2.11.0"), ("2.12.0", "<2.11.1")])
def test_a_torchaudio_that_needs_a_newer_torch_without_saying_so(doctor_env, torch, wanted):
    install_torch(doctor_env, f"{torch}+cu130")
    install_without_gpu_code(doctor_env, "torchaudio", "2.11.1", "aoti_torch_newer")
    first, *_ = doctor_env.finding()["commands"]
    assert first == f"{UV} --only-binary=torchaudio 'torchaudio{wanted}' torch=={torch}+cu130"


@pytest.mark.parametrize(
    ("start", "command"),
    [
        ("import yaml", f"{UV} PyYAML"),
        ("import timm", f"{UV} timm"),
        ("import importlib.metadata as m; m.version('opencv_python')", f"{UV} opencv-python"),
        ("import einops", ""),
        ("import importlib.metadata as m; m.version('einops')", ""),
    ],
)
def test_an_absent_requirement_is_advised_only_if_its_name_fits(doctor_env, start, command):
    doctor_env.package(library(), start=start, requires=["opencv-python", "PyYAML", "timm", "timm-extras"])
    found = doctor_env.finding("pkg")
    assert found["commands"] == [command]
    assert ("does not know whether einops" in found["fixes"][0]["note"]) == (not command)


def test_another_version_of_a_requirement_does_not_bring_another_torch(two_torches, doctor_env):
    for version, torch in (("1", "2.8.0"), ("2", "2.9.0")):
        two_torches.offer("vision", version, {"vision.py": "old = 1"}, [f"torch=={torch}"])
    two_torches.offer("vision", "3", {"vision.py": "new = 3"}, ["torch"])
    two_torches.install("vision==3")
    doctor_env.package(library(), start="from vision import old", requires=["vision<3"])
    two_torches.mend(doctor_env.finding("pkg"), f"import pkg; {HAS_OLD_TORCH}")


@pytest.mark.parametrize(
    ("torch", "flag"),
    [
        ("2.8.0+cu128", ""),
        ("2.8.0+cu126", "--torch-backend=cu126 "),
        ("2.8.0+rocm6.4", "--torch-backend=rocm6.4 "),
        ("2.8.0+cpu", "--torch-backend=cpu "),
        ("2.9.0.dev20250801+cu128", None),
    ],
)
def test_torchvision_and_a_newer_torch_are_of_the_installed_build(doctor_env, torch, flag):
    install_torch(doctor_env, torch)
    install_without_gpu_code(doctor_env, "torchvision", "0.22.1+cpu", "_ZN3c104goneEv", ["torch==2.7.1"])
    install_without_gpu_code(doctor_env, "pkg", "1", "aoti_torch_newer")
    release, update = doctor_env.finding("torchvision")["commands"][0], doctor_env.finding("pkg")["commands"][1]
    if flag is None:
        assert (release, update) == ("", "")
    else:
        assert release == f"{UV} {flag}--only-binary=torchvision 'torchvision<=0.23.0' torch=={torch}"
        assert update == f"{UV} {flag}'torch>2.8.0'"


def test_a_newer_torch_suits_the_driver(doctor_env):
    install_torch(doctor_env, "2.8.0+cu128")
    install_without_gpu_code(doctor_env, "pkg", "1", "aoti_torch_newer")
    assert doctor_env.finding("--driver=570")["commands"][1] == f"{UV} --torch-backend=cu128 'torch>2.8.0'"


@pytest.mark.parametrize(
    ("build", "flags", "advised"),
    [("cpu", (), "cpu"), ("rocm6.3", (), "rocm6.3"), ("cu128", ("--gpu=RTX 5090",), "cu128")],
)
def test_an_extension_without_gpu_code_gets_its_torch_for_the_same_hardware(doctor_env, build, flags, advised):
    install_torch(doctor_env, f"2.8.0+{build}")
    install_without_gpu_code(doctor_env, "pkg", "1", "_ZN3c104goneEv", ["torch==2.7.1"])
    command = commands_by_title(doctor_env.finding(*flags))["Install the torch that it was built for"]
    assert command == f"{UV} --torch-backend={advised} torch==2.7.1"


@pytest.mark.parametrize(("version", "is_editable"), [("1", True), ("1+cu128", False)])
def test_a_private_package_is_not_looked_up_in_the_index(doctor_env, tmp_path, version, is_editable):
    install_torch(doctor_env, "2.8.0+cu128")
    origin = {"url": tmp_path.as_uri(), "dir_info": {"editable": True}} if is_editable else None
    install_without_gpu_code(doctor_env, "pkg", version, "_ZN3c104goneEv", ["torch==2.7.1"], origin)
    build, other_torch = doctor_env.finding()["fixes"]
    assert (build["title"], other_torch["title"]) == (
        "Build it for this environment",
        "Install the torch that it was built for",
    )
    assert ("replaces the editable install" in build["note"]) == is_editable


def test_a_vendors_torch_is_not_the_first_thing_to_replace(doctor_env):
    code = extension(NEW_ABI, code="sm_90", needed=("libc10.so", "libcudart.so.13"))
    doctor_env.torch("2.9.0a0+145a3a7bda.nv25.10", "13.0", code=code)
    for flags in (("--gpu=H100", "--driver=535"), ("--gpu=T4",)):
        first, second, *_ = doctor_env.finding(*flags)["fixes"]
        assert (first["command"], second["note"]) == ("", "That replaces your vendor's build of torch.")


def test_the_folder_of_the_advised_build_has_one_wheel_though_the_project_publishes_to_pypi(shop, doctor_env, tmp_path):
    project = tiny(tmp_path / "project", 'publish = [{ to = "pypi" }]\n')
    origin = json.dumps({"url": project.as_uri(), "dir_info": {}})
    files = {"tiny.cpython-310-x86_64-linux-gnu.so": library(), "tiny-0.dist-info/direct_url.json": origin}
    doctor_env.install("tiny", "0", files)
    build, install = doctor_env.finding("tiny")["fixes"][0]["command"].split(" && ")
    shell = f'gpuwheel() {{ "{sys.executable}" -m gpuwheel "$@" --jobs=1; }}; {build}'
    output_of("env", f"GPUWHEEL_CACHE_DIR={tmp_path / 'cache'}", "sh", "-ec", shell, cwd=doctor_env.gpuwheel.folder)
    shop.folder.mkdir()
    shop.run(f"{install} --no-deps")
    (installed,) = doctor_env.site.glob("tiny-*.dist-info")
    assert "+cu130" in installed.name


@pytest.fixture
def managed(any_shop, doctor_env, tmp_path):
    """Makes the environment a Python like Debian's, outside any virtual environment. Returns its user site."""
    base = Path(TOOLS.python(Python(12)).executable).resolve()
    library_folder = doctor_env.site.parent
    for path in (base.parents[1] / "lib").iterdir():
        if path.name != library_folder.name:
            (library_folder.parent / path.name).symlink_to(path)
    for path in (base.parents[1] / "lib" / library_folder.name).iterdir():
        if path.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (library_folder / path.name).symlink_to(path)
    (doctor_env.prefix / "pyvenv.cfg").unlink()
    doctor_env.python.unlink()
    shutil.copy(base, doctor_env.python)
    write_files(library_folder, {"EXTERNALLY-MANAGED": "[externally-managed]\nError=Use apt.\n"})
    doctor_env.env["PYTHONUSERBASE"] = str(tmp_path / "user")
    return tmp_path / "user/lib/python3.12/site-packages"


def test_an_externally_managed_python_with_a_package_in_the_user_site(managed, any_shop, doctor_env):
    any_shop.offer("pkg", "1.0", {"pkg/__init__.py": STRICT, "pkg/_C.so": library()})
    doctor_env.package(library(), start=STRICT)
    (doctor_env.site / "pkg/_C.so").unlink()
    (fix,) = doctor_env.finding("pkg")["fixes"]
    assert "externally managed" in fix["note"]
    assert not {"--user", "--break-system-packages"} & set(fix["command"].split())
    with pytest.raises(AssertionError, match=r"externally.managed"):
        any_shop.run(fix["command"])

    managed.mkdir(parents=True)
    for path in doctor_env.site.glob("pkg*"):
        shutil.move(path, managed)
    (fix,) = doctor_env.finding("pkg")["fixes"]
    if any_shop.installer == "uv":
        assert (fix["command"], f"uv does not see {managed}" in fix["note"]) == ("", True)
    else:
        any_shop.run(f"{fix['command']} --break-system-packages")
        assert (managed / "pkg/_C.so").is_file()
