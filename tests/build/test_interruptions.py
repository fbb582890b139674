"""However a run ends, no process and no partial wheel is left, and the next run goes on from there."""

import re
import signal
import time

import psutil
import pytest
from support.processes import all_end, living, started
from support.projects import tiny

pytestmark = pytest.mark.compiler

# The kernel is compiled, and then the build hangs in a process that has left its group, as ninja's do.
HANGS = """
environment-pass = "MARK"
before-build = '''nvcc -Xcompiler=-fPIC -c kernel.cu
if [ -n "$MARK" ]; then setsid -w sh -c 'echo $$ > "$MARK.new"; mv "$MARK.new" "$MARK"; exec sleep 300'; fi'''
"""


@pytest.fixture
def hanging(gpuwheel):
    tiny(gpuwheel.folder / "source", HANGS)
    mark = gpuwheel.folder / "mark"
    with gpuwheel.start("build", "source", env={"MARK": str(mark)}) as process:
        while not mark.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        assert int(mark.read_text()) in [child.pid for child in children]
        yield process, children
        for child in living(children):
            child.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(gpuwheel, hanging, ending):
    process, children = hanging
    process.send_signal(ending)
    assert process.communicate(timeout=20)[1].endswith("interrupted\n")
    assert process.returncode == 130
    assert living(children) == []
    assert [path.name for path in (gpuwheel.folder / "wheelhouse").iterdir()] == ["logs"]
    assert list(gpuwheel.folder.glob("cache/work/run-*")) == []


def test_after_kill_9_nothing_goes_on_and_the_finished_steps_are_reused(gpuwheel, hanging):
    hanging[0].kill()
    hanging[0].wait()
    assert all_end(hanging[1])
    (wheel,) = gpuwheel("build", "source", "--json").json["wheels"]
    assert wheel["steps"]["ran"] == 1  # module.cpp
    assert list(gpuwheel.folder.glob("cache/work/run-*")) == []


def test_an_interruption_ends_the_daemon_of_a_hook_that_has_finished(gpuwheel):
    daemon = f"setsid sh -c 'echo $$ > {gpuwheel.folder}/daemon; exec sleep 300' &"
    waits = f"echo $$ > {gpuwheel.folder}/next; sleep 300"
    tiny(gpuwheel.folder / "source", f'before-build = ["{daemon}", "{waits}"]')
    with gpuwheel.start("build", "source") as process:
        hooks = [started(gpuwheel.folder / name) for name in ("daemon", "next")]
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert living(hooks) == []


def test_the_time_limit_has_a_status_of_its_own(gpuwheel):
    tiny(gpuwheel.folder, 'before-build = "sleep 300"')
    ran = gpuwheel("build", "--time-limit=2s", "--json", status=75)
    cell = "cp312-cu130-linux_x86_64"
    stopped = {"cell": cell, "steps": {"ran": 0, "reused": 0, "unsplit": 0}, "explanation": [], "trimmed": []}
    report = ran.json
    assert report.pop("timings")["seconds"] >= 2
    assert report == {"wheels": [], "sdist": None, "failed": [], "unfinished": [cell], "stopped": [stopped]}
    assert "Run the same command again" in ran.stderr


def test_an_interrupted_run_reports_and_explains_its_steps(gpuwheel):
    hook = f"gcc -c first.c; echo $$ > {gpuwheel.folder}/compiled; sleep 300"
    tiny(gpuwheel.folder / "source", f'before-build = "{hook}"', {"first.c": "int first;"})
    with gpuwheel.start("build", "source", "--explain") as process:
        started(gpuwheel.folder / "compiled")
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=20)
    assert process.returncode == 130
    assert stdout.splitlines()[-1].split() == ["cp312-cu130-linux_x86_64", "unfinished", "0", "of", "1"]
    assert re.search(r"first\.c\n +\S+ +ran +it has not run before", stderr)


def test_a_run_that_reaches_its_time_limit_reports_and_explains_its_steps(gpuwheel):
    tiny(gpuwheel.folder, files={"first.c": "int first;"})
    gpuwheel("exec", "--", "gcc", "-c", "first.c")  # fetches the tools, and fills the cache
    tiny(gpuwheel.folder, 'before-build = "gcc -c first.c; sleep 300"')
    ran = gpuwheel("build", "--time-limit=30s", "--explain", "--json", status=75)
    (stopped,) = ran.json["stopped"]
    assert stopped["steps"] == {"ran": 0, "reused": 1, "unsplit": 0}
    assert [(step["source"], step["reused"]) for step in stopped["explanation"]] == [("first.c", True)]
    assert "cp312-cu130-linux_x86_64: first.c" in ran.stderr
