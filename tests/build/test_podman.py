"""Builds and suites on real podman. These need root on Debian, and the programs in PROGRAMS."""

import json
import os
import pty
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from support.cli import Gpuwheel
from support.files import write_files
from support.podman import BARE, BUILDER, GCC, PROGRAMS, PYTHON, WITHOUT_GLIBC, Podman
from support.processes import all_end, wait_until
from support.projects import install, member, output_of, tiny

pytestmark = [pytest.mark.slow, pytest.mark.compiler, pytest.mark.xdist_group("podman")]

BUILD = ("build", f"--python={PYTHON}", "--jobs=1", "--json")
FETCHED = f'image = "{BARE}"\ntoolchain = "provisioned"\n'
SUITE = f"""
[[suites]]
name = "inside"
gpu = false
runner = "container"
image = "{BUILDER}"
"""
ENDINGS = [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)]


@pytest.fixture(scope="module")
def podman(tmp_path_factory):
    if os.getuid() != 0 or not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"needs root, and {', '.join(PROGRAMS)}")
    engine = Podman.configure(tmp_path_factory.mktemp("podman"))
    try:
        engine.make_images()
        yield engine
    finally:
        engine.remove()


@pytest.fixture(autouse=True)
def no_container_is_left(podman):
    yield
    left = podman.containers
    podman("rm", "--all", "--force", "--time=0")
    podman("volume", "prune", "--force")
    assert left == []


@pytest.fixture(scope="module")
def host_wheel(tmp_path_factory):
    folder = tiny(tmp_path_factory.mktemp("host"))
    (wheel,) = Gpuwheel(folder)(*BUILD).json["wheels"]
    return wheel


def tools_of(wheel):
    return json.loads(Path(wheel["record"]).read_text())["tools"]


def test_the_fetched_toolchain_gives_the_same_bytes_as_on_the_host(gpuwheel, podman, host_wheel):
    tiny(gpuwheel.folder, f'{FETCHED}before-build = "test -f /run/.containerenv"')
    (wheel,) = gpuwheel(*BUILD, env=podman.env).json["wheels"]
    assert wheel["steps"] == {"ran": 6, "reused": 0, "unsplit": 0}
    assert wheel["sha256"] == host_wheel["sha256"]
    assert tools_of(wheel)["image"][0] == BARE


def test_an_images_own_compilers_build_a_wheel_that_imports(gpuwheel, podman, tmp_path_factory):
    tiny(gpuwheel.folder, f'image = "{BUILDER}"\nbefore-build = "test -x /usr/local/cuda/bin/nvcc"')
    (wheel,) = gpuwheel(*BUILD, env=podman.env).json["wheels"]
    assert f"GCC: (Debian {GCC}".encode() in member(wheel["path"], ".so")
    assert tools_of(wheel)["cuda"][0].startswith("nvcc 13.0.")
    python = install(tmp_path_factory.mktemp("env"), wheel["path"], python=PYTHON)
    assert output_of(python, "-c", "import tiny; print(tiny.about)").startswith("runtime")

    (again,) = gpuwheel(*BUILD, "--out=again", env=podman.env).json["wheels"]
    assert (again["sha256"], again["steps"]["ran"]) == (wheel["sha256"], 0)


def test_a_lock_takes_the_same_image_after_its_tag_has_moved(gpuwheel, podman):
    podman("tag", BUILDER, "localhost/moving:1")
    tiny(gpuwheel.folder, 'image = "localhost/moving:1"')
    (wheel,) = gpuwheel(*BUILD, env=podman.env).json["wheels"]
    assert tools_of(wheel)["image"][1].startswith("localhost/moving@sha256:")
    podman("tag", BARE, "localhost/moving:1")
    locked = ("--locked", wheel["record"], "--out=again")
    (again,) = gpuwheel(*BUILD, *locked, env=podman.env).json["wheels"]
    assert again["sha256"] == wheel["sha256"]


def test_an_image_without_cuda_is_named(gpuwheel, podman):
    tiny(gpuwheel.folder, f'image = "{BARE}"')
    ran = gpuwheel(*BUILD, env=podman.env, status=1)
    assert ran.json["failed"][0]["error"] == f"CUDA 13.0 is not installed in the image {BARE}"
    assert 'set toolchain = "provisioned"' in ran.stderr


def test_an_image_without_glibc_is_told_what_it_needs(gpuwheel, podman):
    tiny(gpuwheel.folder, f'image = "{WITHOUT_GLIBC}"')
    (failed,) = gpuwheel(*BUILD, env=podman.env, status=1).json["failed"]
    assert "needs glibc 2.28" in failed["fix"], failed["error"]


def test_a_command_gets_odd_mounts_the_terminal_and_the_source(gpuwheel, podman):
    mounts = """mounts = ['a, "b":c:/the cache, "a":b', "kept:~/.cache/kept:ro"]"""
    source = tiny(gpuwheel.folder / "source", FETCHED + mounts, {"kept/note": "noted"})
    script = """
        test -t 0
        read -r line
        echo "$line $(cat ~/.cache/kept/note)" | tee made > '/the cache, "a":b/made'
        if touch ~/.cache/kept/new; then exit 1; fi
    """
    ours, theirs = pty.openpty()
    os.write(ours, b"typed\n")
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    words = ("exec", source, "--in-place", "--", "sh", "-ec", script)
    with gpuwheel.start(*words, env=podman.env, **terminal) as process:
        os.close(theirs)
    assert process.returncode == 0, os.read(ours, 4096)
    os.close(ours)
    assert (source / "made").read_text() == "typed noted\n"
    assert (source / 'a, "b":c/made').read_text() == "typed noted\n"


def test_a_suite_runs_in_a_container(gpuwheel, podman, host_wheel):
    suite = """
        environment-pass = "TOKEN"
        matrix.code = [0, 3]
        command = "sh -e case.sh {code}"
    """
    case = """
        test -f /run/.containerenv
        test "$TOKEN" = "it's \\$ecret"
        test "$(df --output=size -h /dev/shm | tail -1)" = " 8.0G"
        python -c "import tiny; assert tiny.about.startswith('runtime')"
        exit $1
    """
    write_files(gpuwheel.folder, {"gpuwheel.toml": SUITE + suite, "case.sh": case})
    env = podman.env | {"TOKEN": "it's $ecret"}
    ran = gpuwheel("test", copy_of(host_wheel, gpuwheel), "--json", env=env, status=1)
    (result,) = ran.json["results"]
    assert result["runner"] == "container"
    statuses = [case["status"] for case in result["cases"]]
    assert statuses[-2:] == ["passed", "failed"], ran.stderr


def copy_of(wheel, gpuwheel):
    return shutil.copy(wheel["path"], gpuwheel.folder)


@pytest.fixture(params=["build", "test"])
def hanging(request, gpuwheel, host_wheel):
    """Return the arguments of a run that makes the file `marks/started` inside, and then waits."""
    command = "touch /marks/started; sleep 600"
    marks = gpuwheel.folder / "marks"
    marks.mkdir()
    marks.chmod(0o777)  # a suite runs as the image's user
    if request.param == "build":
        settings = f'image = "{BUILDER}"\nmounts = "marks:/marks"\nbefore-build = "{command}"'
        tiny(gpuwheel.folder, settings)
        return BUILD
    suite = f'{SUITE}runner-options = "--volume={marks}:/marks"\ncommand = "{command}"'
    write_files(gpuwheel.folder, {"gpuwheel.toml": suite})
    return ("test", copy_of(host_wheel, gpuwheel))


def processes_inside(podman):
    first = psutil.Process(int(podman("inspect", "--latest", "--format={{.State.Pid}}")))
    return [first, *first.children(recursive=True)]


@pytest.mark.parametrize(("ending", "status"), ENDINGS)
def test_the_container_ends_with_gpuwheel(gpuwheel, podman, hanging, ending, status):
    with gpuwheel.start(*hanging, env=podman.env | {"TMPDIR": str(gpuwheel.folder)}) as process:
        assert wait_until((gpuwheel.folder / "marks/started").exists, 180)
        assert podman.containers == ["running"]
        inside = processes_inside(podman)
        process.send_signal(ending)
        process.communicate(timeout=60)
    assert process.returncode == status
    if ending == signal.SIGKILL:
        wait_until(lambda: not podman.containers)
    assert podman.containers == []
    assert all_end(inside)
    assert wait_until(lambda: not podman("volume", "ls", "--quiet"), 10)


def test_a_missing_catatonit_is_named(gpuwheel, podman, hanging, tmp_path_factory):
    env = podman.env_without_init(tmp_path_factory.mktemp("settings"))
    ran = gpuwheel(*hanging, env=env, status=1)
    assert "Install the package catatonit" in ran.stderr
    assert "glibc" not in ran.stderr
