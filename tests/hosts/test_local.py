import pytest

from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost


def test_output_status_and_input():
    result = LocalHost().run(Command(["sh", "-c", "cat; echo wrong >&2; exit 3"], stdin=b"x" * 1_000_000))
    assert (result.status, len(result.stdout), result.stderr) == (3, 1_000_000, b"wrong\n")


def test_a_log_takes_the_command_and_both_streams(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    assert LocalHost().run(Command(["sh", "-c", "echo a; echo b >&2"], log=log)).stdout == b"a\nb\n"
    assert log.read_text() == "earlier\n$ sh -c 'echo a; echo b >&2'\na\nb\n"


def test_a_small_command_is_not_charged_with_its_parents_peak():
    assert len(b"x" * (300 << 20))
    assert LocalHost().run(Command(["sleep", "0.3"], watch=lambda _: True)).peak_memory < 50 << 20


def test_a_missing_program_is_named():
    with pytest.raises(GpuwheelError, match="cannot run no-such-program"):
        LocalHost().run(Command(["no-such-program"]))


def test_nothing_starts_after_cancelling(tmp_path):
    (host := LocalHost()).cancel()
    with pytest.raises(Cancelled):
        host.run(Command(["touch", tmp_path / "started"]))
    assert not (tmp_path / "started").exists()
