"""The faults of the hand-written workflows that examples/pipelines replaces. Each is caught, or never made."""

import shutil
from pathlib import Path

import pytest
import tomlkit
from support.binaries import library, with_code
from support.environments import NEW_ABI, OLD_ABI
from support.files import write_files, write_wheel
from support.projects import PROJECTS, ROOT, install, member, output_of
from support.publishing import installed, wheel
from support.servers import serving

pytestmark = pytest.mark.compiler

PLATFORM = "manylinux_2_28_x86_64"
LABEL = "cu122torch2.3cxx11abiTRUE"


def settings_of(pipeline):
    return ROOT / "examples" / "pipelines" / pipeline / "gpuwheel.toml"


def errors(gpuwheel, pipeline, *wheels):
    findings = gpuwheel("check", *wheels, "--config", settings_of(pipeline), "--json", status=1).json["findings"]
    return [(f["wheel"], f["rule"], f["message"]) for f in findings if f["severity"] == "error"]


def headers(wheel, name):
    lines = member(wheel, ".dist-info/METADATA").decode().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith(f"{name}: ")]


def test_an_rpath_for_cuda_12_fails_the_wheel_for_cuda_13(gpuwheel, tmp_path):
    rpath = "$ORIGIN/../nvidia/cuda_runtime/lib:$ORIGIN/../nvidia/cublas/lib"
    for major, label, suffix in ((12, "cu128", "-cu12"), (13, "cu130", "")):
        module = with_code("sm_89 sm_90", needed=(f"libcudart.so.{major}", f"libcublasLt.so.{major}"), rpath=rpath)
        requires = [f"nvidia-cuda-runtime{suffix}", f"nvidia-cublas{suffix}"]
        path = write_wheel(tmp_path, f"m-1.0+{label}-cp312-abi3-{PLATFORM}.whl", {"pkg/m.abi3.so": module}, requires)
    found = errors(gpuwheel, "llmq", tmp_path)
    assert {(name, rule) for name, rule, _ in found} == {(path.name, "unreachable-library")}
    assert all("no RPATH reaches nvidia/cu13/lib" in message for *_, message in found)


def test_a_torch_is_not_paired_with_a_cuda_that_it_was_never_built_for(gpuwheel):
    flags = ("--config", settings_of("scalellm"), "--torch=2.8.0")
    reason = "PyTorch never built torch 2.8.0 for CUDA 13.0"
    assert reason in gpuwheel("build", PROJECTS / "tiny", *flags, "--cuda=13.0", status=2).stderr
    plan = gpuwheel("plan", PROJECTS / "tiny", *flags, "--cuda=12.8,13.0", "--json").json
    assert [cell["cuda"] for cell in plan["cells"]] == ["12.8"]
    assert reason in plan["skipped"][0]["reason"]


def test_a_wheel_that_was_built_from_such_a_pair_fails(gpuwheel, tmp_path):
    module = with_code("sm_90", imports=(NEW_ABI,), needed=("libc10.so", "libcudart.so.13"))
    path = write_wheel(
        tmp_path, f"m-1.0+cu130torch2.8.0-cp312-cp312-{PLATFORM}.whl", {"m.so": module}, ["torch==2.8.0"]
    )
    assert any("torch 2.8.0, which brings CUDA 12" in message for *_, message in errors(gpuwheel, "scalellm", path))


def test_a_renamed_file_fails_as_it_does_for_pip(gpuwheel, tmp_path):
    path = wheel(tmp_path / "index" / "demo", "1.0")
    renamed = path.rename(path.with_name(path.name.replace("1.0", f"1.0+{LABEL}")))
    write_files(renamed.parent, {"index.html": f'<!DOCTYPE html><a href="{renamed.name}">{renamed.name}</a>'})
    with serving(tmp_path / "index") as index, pytest.raises(AssertionError, match="inconsistent version"):
        installed("pip", index.url)
    assert "name-mismatch" in [rule for _, rule, _ in errors(gpuwheel, "flash-attention", renamed)]


def test_a_label_for_the_new_abi_fails_a_binary_with_the_old(gpuwheel, tmp_path):
    for name, symbol in (("honest", NEW_ABI), ("ignored", OLD_ABI)):
        module = with_code("sm_80 sm_90", imports=(symbol,), needed=("libc10.so", "libcudart.so.12"))
        path = write_wheel(
            tmp_path, f"{name}-1.0+{LABEL.lower()}-cp311-cp311-{PLATFORM}.whl", {"m.so": module}, ["torch"]
        )
    ((name, rule, message),) = errors(gpuwheel, "flash-attention", tmp_path)
    assert (name, rule) == (path.name, "false-label")
    assert "built for the old C++ ABI" in message


def test_pypi_takes_only_the_cuda_of_its_own_torch(gpuwheel, tmp_path):
    settings = tomlkit.parse(settings_of("xformers").read_text())
    (target,) = (target for target in settings["publish"].unwrap() if target["to"] == "pypi")
    reason = "PyPI's torch 2.5.1 is for CUDA 12.4"
    assert reason not in gpuwheel("plan", PROJECTS / "tiny", "--config", settings_of("xformers")).stderr

    module = with_code("sm_80 compute_80", imports=(OLD_ABI,), needed=("libc10.so", "libcudart.so.12"))
    write_wheel(tmp_path / "wheelhouse", f"m-1.0+cu121-cp312-cp312-{PLATFORM}.whl", {"m.so": module}, ["torch==2.5.1"])
    with serving(tmp_path) as pypi:
        target |= {"select": {"cuda": "12.1"}, "url": pypi.url, "index-url": pypi.url}
        del target["when"]
        settings["publish"] = [target]
        (tmp_path / "gpuwheel.toml").write_text(tomlkit.dumps(settings))
        assert reason in gpuwheel("plan", PROJECTS / "tiny", "--config=gpuwheel.toml").stderr
        refused = gpuwheel("publish", "--dry-run", "--json", status=1).json["refused"]
    assert [reason in refusal["message"] for refusal in refused if refusal["gate"] == "pypi-cuda"] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(("major", "suffix"), [(12, "-cu12"), (13, "")])
def test_a_build_mends_the_rpath_and_requires_each_cudas_own_packages(gpuwheel, tmp_path, major, suffix):
    flags = ("--config", settings_of("llmq"), f"--only=*-cu{major}*", "--json")
    (built,) = gpuwheel("build", PROJECTS / "libraries", *flags).json["wheels"]
    path = Path(built["path"])
    assert path.name == f"libraries-1.0+{'cu128' if major == 12 else 'cu130'}-cp312-abi3-{PLATFORM}.whl"
    (binary,) = gpuwheel("inspect", path, "--json").json["binaries"]  # so nothing is bundled
    assert binary["sass"] == ["89", "90", *(["100", "120"] if major == 12 else ["100f", "120f"])]
    assert [text.partition("<")[0] for text in headers(path, "Requires-Dist")] == [
        *(f"nvidia-{name}{suffix}" for name in ("cublas", "cuda-runtime")),
        f"nvidia-cudnn-cu{major}",
        f"nvidia-cufile{suffix}",
        f"nvidia-nccl-cu{major}",
    ]
    again = gpuwheel("build", PROJECTS / "libraries", *flags, "--locked", built["record"], "--out=again").json
    assert [wheel["sha256"] for wheel in again["wheels"]] == [built["sha256"]]
    # NVML comes with the driver, which this machine need not have.
    driver = write_files(tmp_path / "driver", {"libnvidia-ml.so.1": library(exports=("nvmlInit_v2",))})
    python = install(tmp_path / "env", path, python="3.13")
    script = """import libraries
print(libraries.built, all(libraries.versions))
print({line.split()[-1].partition("/nvidia/")[1] for line in open("/proc/self/maps") if "/libcu" in line})"""
    printed = output_of(python, "-c", script, env={"LD_LIBRARY_PATH": str(driver)})
    assert printed == f"('Ninja', 12, {major}) True\n{{'/nvidia/'}}"


@pytest.mark.slow
def test_a_build_from_a_commit_enforces_the_abi_and_labels_the_wheel_throughout(gpuwheel, tmp_path):
    source = shutil.copytree(PROJECTS / "old_abi", tmp_path / "source")
    git = ("git", "-C", source, "-c", "user.name=tests", "-c", "user.email=tests@example.org")
    output_of(*git, "init")
    output_of(*git, "add", ".")
    output_of(*git, "commit", "--message=Works")
    commit = output_of(*git, "rev-parse", "HEAD")
    (source / "kernel.cu").write_text("#error a later commit")
    output_of(*git, "commit", "--all", "--message=Fails")

    flags = ("--config", settings_of("flash-attention"), "--json")
    (built,) = gpuwheel("build", f"git+{source.as_uri()}@{commit}", *flags).json["wheels"]
    path, version = Path(built["path"]), f"1.0+{LABEL.lower()}"
    assert path.name == f"old_abi-1.0+{LABEL}-cp311-cp311-linux_x86_64.whl"
    assert [headers(path, name) for name in ("Version", "Summary", "Requires-Dist")] == [
        [version],
        ["Built by setuptools 68.0.0"],
        ["torch"],
    ]
    (binary,) = gpuwheel("inspect", path, "--json").json["binaries"]
    assert (binary["torch_cxx11_abi"], binary["sass"]) == (True, ["75", "80", "90"])
