"""The benchmark's figures count every process that the work starts."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

MODULE = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "measure.py"))
measure, cpu_so_far = MODULE["measure"], MODULE["cpu_so_far"]

SECONDS = 0.4
SPIN = f"""
import os, time
while time.process_time() < {SECONDS}:
    pass
"""
# It works only after the command has ended, in a session of its own, as sccache's server does.
DAEMON = f"""
import os
if os.fork():
    os._exit(0)
os.setsid()
{SPIN}
"""
THROUGH_THE_KEEPER = """
import sys
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost
LocalHost().run(Command([sys.executable, "-IS", "-c", sys.argv[1]]))
"""


def cpu_of(*arguments):
    return measure(lambda: subprocess.run([sys.executable, *arguments], check=True))["cpu"]


@pytest.mark.parametrize("script", [SPIN, DAEMON], ids=["child", "daemon"])
def test_a_process_is_counted_once(script):
    assert SECONDS <= cpu_of("-IS", "-c", script) < 2 * SECONDS


@pytest.mark.parametrize("script", [SPIN, DAEMON], ids=["child", "daemon"])
def test_what_the_keeper_starts_is_counted(script):
    # The spinning must take longer than gpuwheel's own start, which could otherwise hide its lack.
    longer = script.replace(str(SECONDS), "1.2")
    assert cpu_of("-c", THROUGH_THE_KEEPER, longer) >= 1.2


def test_the_time_so_far_includes_children_that_have_ended():
    script = "import subprocess, sys; subprocess.run(sys.argv[1:]); print(flush=True); input()"
    argv = [sys.executable, "-IS", "-c", script, sys.executable, "-IS", "-c", SPIN]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = cpu_so_far(process.pid)
        process.communicate(b"\n")
    assert SECONDS - 0.05 <= seconds < 2 * SECONDS  # The kernel counts in hundredths of a second.
