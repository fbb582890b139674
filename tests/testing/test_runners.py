"""ssh against a real sshd. Container engines and Modal have strict stand-ins."""

import getpass
import inspect
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.files import write_files
from support.processes import all_end, living, started, wait_until
from support.projects import TOOLS, output_of

from gpuwheel.cli import gpuwheel as commands
from gpuwheel.core.errors import UsageError
from gpuwheel.core.image import Image
from gpuwheel.core.versions import Python
from gpuwheel.hosts.container import ContainerHost, gpu_options
from gpuwheel.hosts.modal import ModalHost
from gpuwheel.settings.runners import RUNNERS
from gpuwheel.testing.runners import RUNNER_CLASSES

pytestmark = pytest.mark.compiler

SUITE = """
    [[suites]]
    name = "s"
    gpu = false
    environment-pass = "TOKEN"
    matrix.n = [1, 2]
    baseline.n = 1
    command = '''python -c "import pkg._C"; test "$TOKEN" = "it's \\$ecret"; cp data.json $GPUWHEEL_NUMBERS'''
"""
FILES, TOKEN = {"data.json": "[1.5]"}, {"TOKEN": "it's $ecret"}


def test_every_runner_of_the_settings_has_a_class():
    assert RUNNER_CLASSES.keys() == RUNNERS.keys()


def with_python():
    return f"{TOOLS.python(Python(12)).executable.parent}:/usr/bin:/bin"


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """The settings that reach an sshd on loopback."""
    if not (sshd := shutil.which("sshd") or shutil.which("/usr/sbin/sshd")):
        pytest.skip("needs OpenSSH's server")
    folder = tmp_path_factory.mktemp("sshd")
    for name in ("host", "user"):
        output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        PidFile none
        StrictModes no
        SetEnv PATH={with_python()} TMPDIR={folder} HOME={folder} UV_OFFLINE=1
    """
    write_files(folder, {"config": config, "known": f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}"})
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([sshd, "-D", "-f", folder / "config"]) as server:
        while not psutil.Process(server.pid).net_connections():
            assert server.poll() is None
            time.sleep(0.05)
        options = ["-F", "none", "-i", f"{folder}/user", f"-oUserKnownHostsFile={folder}/known"]
        host = f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        yield SimpleNamespace(
            folder=folder, keys=f'runner = "ssh"\nhost = "{host}"\nrunner-options = {json.dumps(options)}'
        )
        server.terminate()


def test_a_suite_runs_over_ssh_and_leaves_nothing(suite_harness, ssh):
    (result,) = suite_harness.test(SUITE + ssh.keys, files=FILES, env=TOKEN).json["results"]
    assert (result["status"], result["runner"]) == ("passed", "ssh")
    assert list(ssh.folder.glob("gpuwheel-test-*")) == []
    assert not any("ecret" in log.read_text() for log in suite_harness.folder.glob("wheelhouse/logs/*/*.log"))


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_cancelling_or_killing_ends_the_remote_process(suite_harness, ssh, ending, status):
    suite_harness.wheel()
    command = f"setsid -w sh -c 'echo $$ > {suite_harness.folder}/pid; exec sleep 300'"
    write_files(
        suite_harness.folder,
        {"gpuwheel.toml": f'[[suites]]\nname = "s"\ngpu = false\ncommand = "{command}"\n{ssh.keys}'},
    )
    with suite_harness.gpuwheel.start("test", env={"TMPDIR": str(suite_harness.folder)}) as process:
        remote = started(suite_harness.folder / "pid")
        process.send_signal(ending)
        process.communicate(timeout=30)
    assert process.returncode == status
    if ending == signal.SIGKILL:
        assert all_end([remote])
    assert living([remote]) == []


def test_a_machine_that_cannot_be_reached_is_not_run(suite_harness):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = suite_harness.test(f'{SUITE}runner = "ssh"\nhost = "ssh://127.0.0.1:{closed.getsockname()[1]}"', status=1)
    assert (ran.json["results"][0]["status"], "Connection refused" in ran.stderr) == ("not-run", True)


# Takes only the forms that gpuwheel is meant to use, and runs `exec` on this machine with the image's variables.
ENGINE = """
    import argparse, json, os, pathlib, sys
    state = pathlib.Path(sys.argv[0]).parent
    with (state / "calls").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    verbs = parser.add_subparsers(dest="verb")
    run, exec_, rm = (verbs.add_parser(verb) for verb in ("run", "exec", "rm"))
    for verb, flags in {run: "--detach --rm --init", exec_: "--interactive", rm: "--force --volumes"}.items():
        for flag in flags.split():
            verb.add_argument(flag, action="store_true", required=True)
    for flag in ("--name", "--entrypoint", "--gpus", "--device", "--shm-size", "--ipc", "image", "seconds"):
        run.add_argument(flag)
    run.add_argument("--security-opt", choices=["label=disable"])
    exec_.add_argument("name"), exec_.add_argument("command", nargs=argparse.REMAINDER), rm.add_argument("name")
    given = parser.parse_args()
    if given.verb == "run":
        assert given.security_opt or not (given.gpus or given.device), "SELinux denies the GPUs"
        assert given.shm_size or given.ipc, "64 MB of shared memory is too little"
        assert not (given.shm_size and given.ipc), "cannot set shmsize in the host IPC namespace"
    mark = state / f"{given.name}.running"
    if given.verb == "exec":
        assert mark.exists()
        os.execvpe(given.command[0], given.command, json.loads((state / "image.json").read_text()))
    mark.touch() if given.verb == "run" else mark.unlink()
"""


def write_engine(state, engine, variables):
    image = {"PATH": with_python(), "HOME": str(state), "TMPDIR": str(state), "UV_OFFLINE": "1", **variables}
    write_files(state, {engine: f"    #!{sys.executable} -IS{ENGINE}", "image.json": json.dumps(image)})
    (state / engine).chmod(0o755)


@pytest.mark.parametrize(("engine", "gpus"), [("docker", "--gpus=all"), ("podman", "--device=nvidia.com/gpu=all")])
def test_a_container_gets_the_gpus_and_is_removed(suite_harness, tmp_path_factory, engine, gpus):
    state = tmp_path_factory.mktemp("engine")
    write_engine(state, engine, suite_harness.with_gpus)
    keys = 'runner = "container"\nimage = "tests:{accelerator}"\nrunner-options = "--shm-size=1g"'
    env = TOKEN | {"GPUWHEEL_CONTAINER_ENGINE": str(state / engine)}
    (result,) = suite_harness.test(SUITE.replace("gpu = false", keys), files=FILES, env=env).json["results"]
    assert (result["status"], len(result["gpus"])) == ("passed", 2)
    calls = (state / "calls").read_text()
    assert json.loads(calls.splitlines()[0])[-5:-1] == [gpus, "--shm-size=1g", "--", "tests:cu130"]
    assert "ecret" not in calls
    assert list(state.glob("*.running")) == []


@pytest.mark.parametrize(
    ("own", "sizes"),
    [([], ["--shm-size=8g"]), (["--ipc", "host"], []), (["--shm-size=1g"], ["--shm-size=1g"])],
)
def test_a_container_gets_shared_memory_unless_the_suite_chooses(tmp_path, own, sizes):
    write_engine(tmp_path, "podman", {})
    engine = str(tmp_path / "podman")
    ContainerHost(engine).start("tests", [*gpu_options(engine, "cuda"), *own], 60)
    words = json.loads((tmp_path / "calls").read_text())
    assert [word for word in words if word.startswith("--shm-size")] == sizes


def test_a_container_drops_each_torch_from_its_own_cache(suite_harness, tmp_path_factory):
    state = tmp_path_factory.mktemp("engine")
    write_engine(state, "docker", {"UV_OFFLINE": "0", "UV_CACHE_DIR": str(state / "cache")})
    keys = 'runner = "container"\nimage = "tests"'
    env = {"GPUWHEEL_CONTAINER_ENGINE": str(state / "docker"), "GPUWHEEL_DROP_TORCHES": "1"}
    seen = suite_harness.test_two_torches(state / "cache", keys, env)
    assert seen == [f"{suite} {torch} cached: {torch} pkg" for suite in "ab" for torch in ("2.10.0", "2.11.0")]


def test_a_container_is_removed_after_kill_9(suite_harness, tmp_path_factory):
    state = tmp_path_factory.mktemp("engine")
    write_engine(state, "docker", {})
    suite_harness.wheel()
    suite = f"""
        [[suites]]
        name = "s"
        gpu = false
        runner = "container"
        image = "tests"
        command = "echo $$ > {state}/pid; sleep 300"
    """
    write_files(suite_harness.folder, {"gpuwheel.toml": suite})
    env = {"GPUWHEEL_CONTAINER_ENGINE": str(state / "docker"), "TMPDIR": str(state)}
    with suite_harness.gpuwheel.start("test", env=env) as process:
        started(state / "pid")
        assert list(state.glob("*.running"))
        process.kill()
    assert wait_until(lambda: not list(state.glob("*.running")))


def bound_to(real, fake):
    """`fake`, which first checks that the real function would take its arguments. It gets them by name."""

    def call(*arguments, **keywords):
        signature = inspect.signature(real)
        own = signature.parameters.keys() & {"self", "cls"}
        given = signature.bind(*own, *arguments, **keywords).arguments
        return fake(**{name: value for name, value in given.items() if name not in own})

    return call


@pytest.fixture
def layers(monkeypatch):
    """The calls that made each image. Modal's own methods run too, since they ask no server."""
    import modal

    recipes = {}

    def record(name, *, extends):
        real = getattr(modal.Image, name)

        def call(*arguments, **keywords):
            image = real(*arguments, **keywords)
            before = recipes[arguments[0]] if extends else []
            given = dict(inspect.signature(real).bind(*arguments, **keywords).arguments)
            given.pop("self", None)
            recipes[image] = [*before, (name, given)]
            return image

        monkeypatch.setattr(modal.Image, name, call if extends else staticmethod(call))

    for name in ("from_registry", "debian_slim"):
        record(name, extends=False)
    for name in ("entrypoint", "run_commands", "add_local_file", "add_local_dir"):
        record(name, extends=True)
    return recipes


def build_image(recipe, env):
    """Run an image's steps on this machine."""
    from modal.exception import ImageBuildError

    for name, given in recipe:
        if name.startswith("add_local"):
            assert given["copy"], "without it, Modal adds the file only when the sandbox starts"
            copy = shutil.copytree if name == "add_local_dir" else shutil.copyfile
            copy(given["local_path"], given["remote_path"])
        for command in given.get("commands", ()):
            assert "\n" not in command, "Modal makes it one RUN line of a Dockerfile"
            if subprocess.run(["sh", "-c", command], env=env, cwd=env["HOME"], check=False).returncode:
                raise ImageBuildError("Image build for im-1 failed.", "im-1")


@pytest.fixture
def sandboxes(suite_harness, layers, monkeypatch, tmp_path_factory):
    """Each that was created. Its commands run on this machine."""
    import modal
    from modal.container_process import ContainerProcess
    from modal.io_streams import StreamWriter
    from modal.sandbox.sandbox import SandboxFilesystem

    home, created = str(tmp_path_factory.mktemp("sandbox")), []
    env = {"PATH": with_python(), "HOME": home, "TMPDIR": home, "UV_OFFLINE": "1", **suite_harness.with_gpus}

    def exec_(args, text):
        process = subprocess.Popen(args, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=text)
        stdin = SimpleNamespace(
            write=bound_to(StreamWriter.write, lambda data: process.stdin.write(data)),  # noqa: PLW0108 (named as the real one)
            write_eof=bound_to(StreamWriter.write_eof, lambda: None),
            drain=bound_to(StreamWriter.drain, process.stdin.close),  # nothing is sent before
        )
        return SimpleNamespace(stdin=stdin, stdout=process.stdout, wait=bound_to(ContainerProcess.wait, process.wait))

    def create(args=(), **keywords):
        assert isinstance(keywords["memory"], int | None), "Modal ignores any other number"
        build_image(layers[keywords["image"]], env)
        created.append(sandbox := SimpleNamespace(**keywords, ended=False, object_id="sb-1"))
        # A sandbox lives only as long as its command, which by default is the image's CMD.
        if args[:1] != ("sleep",) or int(args[1]) < sandbox.timeout:
            raise modal.exception.SandboxTerminatedError

        def copy_from_local(local_path, remote_path):
            shutil.copy(local_path, remote_path)

        copy = bound_to(SandboxFilesystem.copy_from_local, copy_from_local)
        sandbox.filesystem = SimpleNamespace(copy_from_local=copy)
        sandbox.exec = bound_to(modal.Sandbox.exec, exec_)
        sandbox.terminate = bound_to(modal.Sandbox.terminate, lambda: setattr(sandbox, "ended", True))
        return sandbox

    monkeypatch.setattr(modal.App, "lookup", bound_to(modal.App.lookup, lambda name, create_if_missing: name))
    monkeypatch.setattr(modal.Sandbox, "create", bound_to(modal.Sandbox.create, create))
    return created


@pytest.mark.parametrize(("token", "status"), [(TOKEN["TOKEN"], 0), ("another", 1)])
def test_modal_gets_one_sandbox_which_is_always_ended(suite_harness, sandboxes, monkeypatch, token, status):
    suite_harness.wheel()
    keys = 'runner = "modal"\ngpu = "L4"\nmax-parallel = 3\nimage = "example.org/tests"'
    monkeypatch.chdir(write_files(suite_harness.folder, {"gpuwheel.toml": SUITE.replace("gpu = false", keys), **FILES}))
    monkeypatch.setenv("TOKEN", token)
    assert commands.main(["test"], standalone_mode=False) == status
    (sandbox,) = sandboxes
    assert (sandbox.gpu, sandbox.ended) == ("L4:2", True)
    assert sandbox.timeout > 2 * 3600


IMAGE_STEPS = r"""
[[suites]]
name = "s"
runner = "modal"
matrix.n = [1, 2]
max-parallel = 3
memory = "1.5 GiB"
image = "example.org/base:{cuda}"
image-python = 3.12
command = "cp ~/made ROOT/seen"
[[suites.image-steps]]
copy = "data.json"
to = "ROOT/file"
[[suites.image-steps]]
copy = "scripts/"
to = "ROOT/folder"
[[suites.image-steps]]
run = '''
# It's a comment.
cat ROOT/file \
  ROOT/folder/a > made
printf '%s' ' {accelerator} 100% \n $HOME' >> made
'''
"""


@pytest.fixture
def with_image_steps(suite_harness, monkeypatch, tmp_path_factory):
    """Run `test` in this process. Returns its status, and the folder that stands for the image's."""

    def test(settings):
        suite_harness.wheel()
        root = tmp_path_factory.mktemp("image")
        files = {"gpuwheel.toml": settings.replace("ROOT", str(root)), "scripts/a": "A", **FILES}
        monkeypatch.chdir(write_files(suite_harness.folder, files))
        return commands.main(["test"], standalone_mode=False), root

    return test


def test_modals_image_is_made_step_by_step_without_the_wheel(with_image_steps, sandboxes, layers):
    status, root = with_image_steps(IMAGE_STEPS)
    assert (status, (root / "seen").read_text()) == (0, r"[1.5]A cu130 100% \n $HOME")
    (sandbox,) = sandboxes
    assert (sandbox.gpu, sandbox.memory) == ("any:2", 2 * 1536)
    base, *steps = layers[sandbox.image]
    assert base == ("from_registry", {"tag": "example.org/base:13.0", "add_python": "3.12"})
    assert [name for name, _ in steps] == ["entrypoint", "add_local_file", "add_local_dir", "run_commands"]


def test_a_suite_whose_image_step_fails_is_not_run(with_image_steps, sandboxes, capsys):
    status, _ = with_image_steps(IMAGE_STEPS.replace("# It's a comment.", "false"))
    assert (status, sandboxes) == (1, [])
    assert "not run: Modal: Image build for im-1 failed" in capsys.readouterr().err


def test_a_missing_file_is_reported_before_modal_is_asked(with_image_steps, sandboxes):
    with pytest.raises(UsageError, match=r"the project has no absent \(gpuwheel.toml:11"):
        with_image_steps(IMAGE_STEPS.replace("data.json", "absent"))
    assert sandboxes == []


def test_the_command_for_after_a_kill_ends_modals_sandbox(sandboxes, monkeypatch):
    import modal

    host = ModalHost()
    host.start(Image(), None, 60)
    by_id = {sandbox.object_id: sandbox for sandbox in sandboxes}
    from_id = bound_to(modal.Sandbox.from_id, lambda sandbox_id: by_id[sandbox_id])
    monkeypatch.setattr(modal.Sandbox, "from_id", from_id)
    exec(host.stop_command().argv[-1])
    assert [sandbox.ended for sandbox in sandboxes] == [True]
