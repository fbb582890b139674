"""Builds in containers. The engine is a stand-in, and all that happens inside is real."""

import json
import os
import pty
import signal
import sys
import time
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import psutil
import pytest
from support.cli import Gpuwheel
from support.containers import DIGEST, IMAGE, StandIn
from support.files import write_files
from support.projects import install, output_of, tiny

from gpuwheel.build.container.places import place_cells
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import write_script
from gpuwheel.core.host import Command
from gpuwheel.hosts.container import ContainerHost
from gpuwheel.hosts.engine import Mount, own_digest, user_options
from gpuwheel.matrix.plan import make_plan
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.project import Project

IN_IMAGE = 'image = "example.org/builder:cuda{cuda}"\n'
CELL = "cp312-cu130-linux_x86_64"


def places(folder, text):
    write_files(folder, {"gpuwheel.toml": f'python = ["3.11", "3.12"]\ncuda = ["12.8", "13.0"]\n{text}'})
    settings = load_settings(folder / "gpuwheel.toml", None, [])
    return place_cells(make_plan(settings, Project()).cells, settings, folder)


def test_the_cells_of_one_image_share_a_container(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    text = 'image = "b:{cuda}"\nmounts = ["~/a:b:~/.cache/x", "here/{cuda}:/data:ro"]\n'
    text += '[[overrides]]\nselect = { cuda = "12.8" }\nimage = ""'
    (container, inside), (machine, outside) = places(tmp_path, text).items()
    assert (container.image, len(inside), machine, len(outside)) == ("b:13.0", 2, None, 2)
    assert container.mounts == (
        Mount(tmp_path / "me/a:b", PurePosixPath("/home/gpuwheel/.cache/x")),
        Mount(tmp_path / "here/13.0", PurePosixPath("/data"), read_only=True),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image = "--privileged"', r"'--privileged' is not the name of an image.*gpuwheel\.toml:3"),
        ('image = "a b"', "is not the name of an image"),
        ('image = "a"\nmounts = "cache:relative"', r"is not FOLDER:PATH.*gpuwheel\.toml:4"),
        ('image = "a"\nmounts = ["a:/x", "b:/x/"]', "two mounts are at /x/"),
        ('image = "a"\nplatforms = "win_amd64"', "cannot be built in a container"),
    ],
)
def test_bad_settings_are_refused_before_any_engine_runs(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        places(tmp_path, text)


@pytest.mark.parametrize(
    ("info", "options"),
    [
        ({"SecurityOptions": None}, "--user=7:8"),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}, "--user=0:0"),
        ({"SecurityOptions": ["name=userns"]}, "--user=7:8 --userns=host"),
        ({"host": {"security": {"rootless": True}}}, "--user=7:8 --userns=keep-id"),
        ({"host": {"security": {"rootless": False}}}, "--user=7:8"),
    ],
)
def test_each_kind_of_engine_runs_as_the_caller(info, options):
    assert user_options(info, 7, 8) == options.split()


@pytest.mark.parametrize(
    ("image", "repository"),
    [
        ("nvidia/cuda:13.0.0-devel", "docker.io/nvidia/cuda"),
        ("debian", "docker.io/library/debian"),
        ("docker.io/library/debian:12", "debian"),
        ("builder:1", "localhost/builder"),
        ("example.org:5000/builder", "example.org:5000/builder"),
        ("example.org/builder:1@sha256:0", "example.org/builder"),
    ],
)
def test_an_image_with_two_names_is_pinned_by_the_one_in_the_settings(image, repository):
    digests = ["a.example.org/private@sha256:0", f"{repository}@sha256:0"]
    assert own_digest(image, digests) == digests[1]


@pytest.mark.parametrize(("own", "used"), [("home", "home"), ("absent", "gpuwheel-home")])
def test_a_suite_has_a_home_even_if_the_images_user_has_none(tmp_path, own, used):
    (tmp_path / "home").mkdir()
    write_script(tmp_path / "engine", f'shift 3; HOME={tmp_path / own} TMPDIR={tmp_path} exec "$@"')
    ContainerHost(str(tmp_path / "engine")).run(Command(["sh", "-c", "touch ~/made"]))
    assert (tmp_path / used / "made").exists()


@pytest.fixture
def engine(tmp_path_factory):
    stand_in = StandIn.install(tmp_path_factory.mktemp("engine"), "podman")
    yield stand_in
    for mark in stand_in.running:
        os.kill(int(mark.read_text()), signal.SIGKILL)


SURVEY = """
    env > '/the cache, "a":b/env'
    git log --format=%s > "$HOME/.cache/kept/log"
    mkdir "$HOME/.cache/new"
    cp kernel.cu "$HOME/.cache/kept"
    for path in /etc/passwd "$USERS_SOURCE/setup.py" "$USERS_PYTHON" "$USERS_HOME/.bashrc" caches/*; do
        test ! -e "$path"
    done
    test "$(id -u)" = 54321
    if touch /opt/gpuwheel/own/gpuwheel/written; then exit 1; fi
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A patched git worktree, with settings from elsewhere, and a CPU cell that is built outside."""
    folder = tmp_path_factory.mktemp("built")
    engine, gpuwheel = StandIn.install(tmp_path_factory.mktemp("engine")), Gpuwheel(folder)
    git = ("git", "-C", tiny(folder / "repository", files={"survey.sh": SURVEY}))
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m first"):
        output_of(*git, *command.split())
    output_of(*git, "worktree", "add", source := folder / "source")
    settings = f"""
        python = "3.12"
        cuda = "13.0"
        cpu = true
        archs = "9.0"
        source = "source"
        patches = "a.patch"
        environment-pass = ["TOKEN", "USERS_*"]
        [[overrides]]
        select = {{ cuda = ">=13" }}
        {IN_IMAGE}
        mounts = ['source/caches/a, "b":c:/the cache, "a":b', "kept:~/.cache/kept"]
        container-options = "--env=FROM_OPTIONS=1"
        before-build = "sh -e survey.sh"
        [[publish]]
        to = "pypi"
        select = {{ cuda = "13.0" }}
    """
    (source / "caches").mkdir()
    kernel = (source / "kernel.cu").read_text()
    (source / "kernel.cu").write_text(f"{kernel}// patched\n")
    patch = output_of("git", "-C", source, "diff") + "\n"
    (source / "kernel.cu").write_text(kernel)
    write_files(folder, {"settings.toml": settings, "a.patch": patch.encode(), "shared/mark": ""})
    env = engine.env | {"TOKEN": "it's $ecret", "UNRELATED": "1", "CC": "the-machines", "UV_HTTP_TIMEOUT": "77"}
    env |= {"USERS_SOURCE": str(source), "USERS_PYTHON": sys.executable, "USERS_HOME": str(Path.home())}
    flags = ["--json", "--explain", "--shared-cache=shared", "--shared-cache-write"]
    ran = gpuwheel("build", "--config=settings.toml", *flags, env=env)
    wheel = next(wheel for wheel in ran.json["wheels"] if wheel["cell"] == CELL)
    return SimpleNamespace(folder=folder, engine=engine, gpuwheel=gpuwheel, env=env, ran=ran, wheel=wheel)


@pytest.mark.compiler
@pytest.mark.xdist_group("container")
class TestABuild:
    def test_its_time_is_counted_outside(self, built):
        timings = built.ran.json["timings"]
        (share,) = (share for share in timings["cells"] if share["name"] == CELL)
        assert share["cpu_seconds"] > 0
        stages = [stage["stage"] for stage in timings["stages"] if stage["cell"] == CELL]
        assert {f"starting {IMAGE}", "compiling", "checking"} <= set(stages)

    def test_it_is_reported_like_any_other(self, built):
        wheels = [(wheel["cell"], wheel["twin"]) for wheel in built.ran.json["wheels"]]
        assert sorted(wheels) == [("cp312-cpu-linux_x86_64", False), (CELL, False), (CELL, True)]
        assert Path(built.ran.json["sdist"]).is_file()
        assert built.wheel["steps"] == {"ran": 6, "reused": 0, "unsplit": 0}
        assert len(built.wheel["explanation"]) == 6
        for stage in (f"fetching {IMAGE}", f"starting {IMAGE}", "compiling", "built"):
            assert f"{CELL}: {stage}\n" in built.ran.stderr
        assert "CMAKE_PREFIX_PATH" not in built.ran.stderr
        assert len(list((built.folder / "shared").iterdir())) > 1
        assert (len(built.engine.calls("run")), built.engine.running) == (1, [])
        assert list(built.folder.glob("cache/work/run-*")) == []

    def test_the_wheel_imports(self, built, tmp_path):
        assert (
            output_of(install(tmp_path, built.wheel["path"]), "-c", "import tiny; print(tiny.about)")[:7] == "runtime"
        )

    def test_it_sees_the_images_variables_and_only_the_chosen_ones_of_the_user(self, built):
        lines = (built.folder / 'source/caches/a, "b":c/env').read_text().splitlines()
        seen = dict(line.split("=", 1) for line in lines)
        expected = {"VCPKG_ROOT": "/opt/vcpkg", "FROM_OPTIONS": "1", "TOKEN": "it's $ecret", "UV_HTTP_TIMEOUT": "77"}
        assert seen.items() >= expected.items()
        assert seen["PATH"].endswith("/venv/bin:/opt/toolset/bin:/usr/bin:/bin")
        assert seen["LIBRARY_PATH"].endswith("/toolchain/lib64/stubs:/opt/more/lib")
        assert seen["CC"].endswith("/toolchain/bin/gcc")
        assert not seen.keys() & {"UNRELATED", "AWS_SECRET_ACCESS_KEY", "PYTHONHOME", "GPUWHEEL_CONTAINER_ENGINE"}
        assert "ecret" not in str(built.engine.calls("run"))

    def test_it_has_the_patched_source_and_its_history(self, built):
        assert (built.folder / "kept/log").read_text() == "first\n"
        assert (built.folder / "kept/kernel.cu").read_text().endswith("// patched\n")

    def test_the_ledger_names_the_image_and_a_lock_takes_that_content(self, built):
        tools = json.loads(Path(built.wheel["record"]).read_text())["tools"]
        assert tools["image"] == [IMAGE, DIGEST]
        assert tools["cuda"][0].startswith("nvcc 13.0.")
        assert tools["gcc"][0].startswith("x86_64-conda-linux-gnu-gcc")
        flags = ["--config=settings.toml", "--locked", built.wheel["record"], "--out=again", "--json"]
        flags.append("--python=3.12")  # a flag that selects must cross into the container too
        again = built.gpuwheel("build", *flags, env=built.env).json["wheels"][0]
        assert (again["sha256"], again["steps"]["ran"]) == (built.wheel["sha256"], 0)
        assert DIGEST in built.engine.calls("run")[-1]


@pytest.mark.compiler
def test_a_container_that_cannot_start_fails_only_its_own_cells(gpuwheel, engine):
    settings = f"""
        {IN_IMAGE}before-build = "echo 'error: it got this far'; false"
        [[overrides]]
        select = {{ python = "3.10" }}
        image = "absent"
        [[overrides]]
        select = {{ python = "3.11" }}
        container-options = "--no-such-option"
    """
    tiny(gpuwheel.folder, settings)
    failed = gpuwheel("build", "--python=3.10,3.11,3.12", "--json", env=engine.env, status=1).json["failed"]
    assert failed[0]["error"] == "pulling the image absent failed\nError: manifest for absent not found"
    assert "unrecognized arguments: --no-such-option" in failed[1]["error"]
    assert failed[1]["fix"].endswith("Check `mounts` and `container-options`.")
    assert failed[2]["error"] == "`before-build` failed\nerror: it got this far"
    assert all(failure["error"] in Path(failure["log"]).read_text() for failure in failed)


@pytest.mark.compiler
def test_a_missing_catatonit_is_named(gpuwheel, engine):
    tiny(gpuwheel.folder, IN_IMAGE)
    (engine.state / "no-init").touch()
    (failed,) = gpuwheel("build", "--json", env=engine.env, status=1).json["failed"]
    assert failed["fix"] == "Install the package catatonit on the machine."


@pytest.mark.compiler
def test_an_image_without_the_cells_cuda_is_named(gpuwheel, engine):
    tiny(gpuwheel.folder, f'image = "{IMAGE}"')
    ran = gpuwheel("build", "--cuda=12.8", "--json", env=engine.env, status=1)
    (failed,) = ran.json["failed"]
    assert failed["error"].startswith(f"CUDA 12.8 is not installed in the image {IMAGE}; /opt/")
    assert failed["fix"].startswith("Point the image's CUDA_HOME at it")
    assert 'set toolchain = "provisioned"' in failed["fix"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "engine, which is not installed"),
        ("echo {}; echo Cannot connect to the daemon >&2; exit 1", "does not work\n  Cannot connect to the daemon\n"),
    ],
)
def test_an_engine_that_is_missing_or_down_is_named(gpuwheel, script, message):
    program = tiny(gpuwheel.folder, IN_IMAGE) / "engine"
    if script:
        write_script(program, script)
    assert message in gpuwheel("build", env={"GPUWHEEL_CONTAINER_ENGINE": str(program)}, status=1).stderr


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.05)


HANGS = f'{IN_IMAGE}mounts = "marks:/marks"\nbefore-build = "touch /marks/started; sleep 300"'


@pytest.mark.compiler
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_container_ends_with_gpuwheel(gpuwheel, engine, ending, status):
    tiny(gpuwheel.folder, HANGS)
    with gpuwheel.start("build", env=engine.env) as process:
        wait_until((gpuwheel.folder / "marks/started").exists, process)
        assert engine.running
        process.send_signal(ending)
        process.communicate(timeout=30)
    assert process.returncode == status
    if ending == signal.SIGKILL:
        wait_until(lambda: not engine.running)
    else:
        assert (engine.running, list(gpuwheel.folder.glob("cache/work/run-*"))) == ([], [])


@pytest.mark.compiler
def test_the_container_ends_by_itself_if_the_keeper_is_killed_too(gpuwheel, engine):
    tiny(gpuwheel.folder, HANGS)
    with gpuwheel.start("build", env=engine.env) as process:
        wait_until((gpuwheel.folder / "marks/started").exists, process)
        (keeper,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGSTOP)  # so that neither can react to the other's end
        keeper.kill()
        process.kill()
    wait_until(lambda: not engine.running)


@pytest.mark.compiler
def test_the_time_limit_removes_the_container(gpuwheel, engine):
    tiny(gpuwheel.folder, HANGS)
    assert gpuwheel("build", "--time-limit=4s", "--json", env=engine.env, status=75).json["unfinished"] == [CELL]
    assert engine.running == []
    assert len(engine.calls("rm")) >= len(engine.calls("run"))


@pytest.mark.slow
@pytest.mark.compiler
def test_parts_in_a_container_fill_the_cache_outside(gpuwheel, engine):
    tiny(gpuwheel.folder / "source", IN_IMAGE)
    for number, name in ((1, "kernel.cu"), (2, "module.cpp")):
        (part,) = gpuwheel("build", "source", f"--part={number} / 2", "--json", env=engine.env).json["parts"]
        assert (part["part"], part["files"]) == (f"{number}/2", [name])
    (wheel,) = gpuwheel("build", "source", "--json", env=engine.env).json["wheels"]
    assert wheel["steps"]["reused"] > wheel["steps"]["ran"] == 0


@pytest.mark.compiler
def test_tasks_run_inside_and_outside_and_keep_their_prefixes(gpuwheel, engine):
    settings = f"""
        cpu = true
        [[overrides]]
        select = {{ cuda = true }}
        {IN_IMAGE}
        [[tasks]]
        name = "note"
        run = "echo noisy; echo ${{VCPKG_ROOT-outside}} > {{prefix}}/where"
        [[tasks]]
        name = "fail"
        select = {{ cuda = true }}
        run = "exit 3"
    """
    tiny(gpuwheel.folder, settings)
    ran = gpuwheel("exec", "--task=note,fail", "--json", env=engine.env, status=1)
    inside, failed, outside = ran.json["runs"]
    assert [Path(run["folder"], "where").read_text() for run in (inside, outside)] == ["/opt/vcpkg\n", "outside\n"]
    assert (failed["cell"], failed["task"], failed["status"]) == (CELL, "fail", 3)
    assert "noisy\n" in ran.stderr
    assert len(engine.calls("run")) == 1


@pytest.mark.compiler
def test_a_command_gets_the_terminal_and_the_source_itself(gpuwheel, engine):
    source = tiny(gpuwheel.folder / "source", IN_IMAGE)
    ours, theirs = pty.openpty()
    os.write(ours, b"typed\n")
    script = 'test -t 0 && read -r line && echo "$line $VCPKG_ROOT" > made'
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with gpuwheel.start("exec", source, "--in-place", "--", "sh", "-c", script, env=engine.env, **terminal) as process:
        os.close(theirs)
    assert process.returncode == 0, os.read(ours, 4096)
    os.close(ours)
    assert (source / "made").read_text() == "typed /opt/vcpkg\n"
    assert "--tty" in engine.calls("run")[0]
