"""Nothing that a killed run has started goes on, and nothing else is touched."""

import errno
import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest
from filelock import FileLock, Timeout
from support.processes import all_end, living, started, wait_until

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost

START = """
import os, sys, threading
from pathlib import Path
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost
from gpuwheel.toolchain.store import ToolStore
host = LocalHost()
def sh(script, **options):
    return host.run(Command(["sh", "-c", script], **options))
"""
STUBBORN = """sh -c 'trap "" TERM HUP INT; echo $$ > pid; exec sleep 300'"""
DAEMON = f"(setsid env -i {STUBBORN} &)"
WAYS = {
    "a command": f"sh({STUBBORN!r})",
    "an attached command": f"sh({STUBBORN!r}, attached=True)",
    "a process group of its own": f"sh({f'timeout 300 {STUBBORN}; true'!r})",
    "a daemon of a finished command": f"sh({DAEMON!r}); sh('sleep 300')",
    "a daemon, while no command runs": f"sh({DAEMON!r}); threading.Event().wait()",
    "a daemon of a finished thread": f"threading.Thread(target=sh, args=[{DAEMON!r}]).start(); sh('sleep 300')",
}
INSTALLER = f"sh({'exec ' + STUBBORN!r}, watch=lambda _: Path('watched').touch() or True)"
INSTALL = f"ToolStore(Path('tools'), host).provide('tool', [], lambda _: {INSTALLER}, 0)"


@pytest.fixture
def run(tmp_path):
    """Starts a program that uses a LocalHost. Returns it, and the process that wrote the file `pid`."""
    processes = []

    def start(code):
        program = subprocess.Popen([sys.executable, "-c", START + code], cwd=tmp_path, process_group=0)
        processes.append(psutil.Process(program.pid))
        processes.append(started(tmp_path / "pid"))
        return program, processes[-1]

    yield start
    for process in living(processes):
        process.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("way", WAYS)
def test_kill_9_ends_all_of_the_run_and_nothing_else(run, way, kill):
    program, stubborn = run(WAYS[way])
    family = psutil.Process(program.pid).children(recursive=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        kill(program.pid, signal.SIGKILL)
        assert all_end([stubborn, *family])
        assert stranger.poll() is None
    program.wait()


def test_a_run_within_a_run_ends_with_it(run):
    inner = START + WAYS["a daemon of a finished command"]
    program, stubborn = run(f"host.run(Command([sys.executable, '-c', {inner!r}]))")
    program.kill()
    program.wait()
    assert all_end([stubborn])


def test_an_ordinary_end_spares_what_was_left_on_purpose(run):
    program, daemon = run(f"sh({DAEMON!r})")
    assert program.wait() == 0
    assert living([daemon]) == [daemon]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_installer_is_gone_by_the_time_that_its_lock_is_free(run, tmp_path, ending):
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    program, installer = run(heed_ctrl_c + INSTALL)
    (lock,) = tmp_path.glob("tools/.*.lock")
    assert wait_until((tmp_path / "watched").exists)  # The program is now waiting for the installer.
    program.send_signal(ending)
    with FileLock(lock).acquire(timeout=20, poll_interval=0.0001):
        assert living([installer]) == []
    program.wait()


def test_an_installer_keeps_its_lock_if_the_keeper_is_killed_too(run, tmp_path):
    program, installer = run(INSTALL)
    (keeper,) = psutil.Process(program.pid).children()
    program.send_signal(signal.SIGSTOP)  # so that neither can react to the other's end
    keeper.kill()
    assert all_end([keeper])
    program.kill()
    program.wait()
    (lock,) = tmp_path.glob("tools/.*.lock")
    with pytest.raises(Timeout):
        FileLock(lock).acquire(timeout=0)
    installer.kill()
    with FileLock(lock, timeout=20):
        pass


def test_a_killed_keeper_fails_its_commands_and_is_replaced(tmp_path):
    host = LocalHost()
    with pytest.raises(GpuwheelError, match="through which gpuwheel runs sh was killed"):
        host.run(Command(["sh", "-c", "echo $$ > pid; sleep .2; kill -9 $PPID; sleep 300"], tmp_path))
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or living([psutil.Process(pid)]) == []
    assert host.run(Command(["echo", "again"])).stdout == b"again\n"


def test_a_daemon_that_ends_leaves_no_zombie(tmp_path):
    script = "(sleep .1 & echo $! > pid); while kill -0 $(cat pid); do sleep .05; done"
    assert LocalHost().run(Command(["timeout", "20", "sh", "-c", script], tmp_path)).status == 0


def test_a_command_starts_with_the_folder_and_variables_of_the_moment(tmp_path, monkeypatch):
    LocalHost().run(Command(["true"]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LATER", os.fsdecode(b"\xff\xc3\xa9"))
    result = LocalHost().run(Command(["sh", "-c", 'pwd -P; echo "$LATER"']))
    assert result.stdout == bytes(tmp_path) + b"\n\xff\xc3\xa9\n"


def test_arguments_variables_and_folders_that_are_not_utf_8_arrive_unchanged(tmp_path):
    raw = b"\xff\xc3\xa9"
    word = os.fsdecode(raw)
    (tmp_path / word).mkdir()
    argv = ["/bin/sh", "-c", 'echo "$1" "$GIVEN" "${PWD##*/}"', "sh", word]
    result = LocalHost().run(Command(argv, tmp_path / word, {"GIVEN": word}))
    assert result.stdout.split() == [raw, raw, raw]


def test_an_error_in_starting_keeps_its_number_and_file_name(tmp_path):
    program = tmp_path / os.fsdecode(b"\xff")
    with pytest.raises(GpuwheelError) as missing:
        LocalHost().run(Command([program]))
    assert missing.value.message == f"cannot run {program}: No such file or directory"

    program.write_text("no program")
    program.chmod(0o755)
    with pytest.raises(OSError, match="Exec format error") as invalid:
        LocalHost().run(Command([program]))
    assert (invalid.value.errno, invalid.value.filename) == (errno.ENOEXEC, str(program))

    with pytest.raises(NotADirectoryError) as no_folder:
        LocalHost().run(Command(["true"], program))
    assert no_folder.value.filename == str(program)

    with pytest.raises(ValueError, match="null byte"):
        LocalHost().run(Command(["echo", "\0"]))


def test_an_attached_command_reads_the_terminal_and_gets_ctrl_c(tmp_path):
    script = "trap 'echo ctrl-c; exit' INT; read word </dev/tty; echo got $word; read more"
    code = START + "import signal; signal.signal(signal.SIGINT, lambda *_: None)\n"
    code += f"sh({script!r}, attached=True)"
    terminal, inside = pty.openpty()

    def wait_for(text):
        seen = b""
        while text not in seen:
            assert select.select([terminal], [], [], 15)[0], seen
            seen += os.read(terminal, 1024)

    with subprocess.Popen(["setsid", "--ctty", sys.executable, "-c", code], stdin=inside, stdout=inside):
        os.write(terminal, b"this\n")
        wait_for(b"got this")
        os.write(terminal, b"\x03")
        wait_for(b"ctrl-c")
    os.close(terminal)
    os.close(inside)
