"""What a run's threads use for the first time, they may all use at the same time."""

import sys

import pytest
from support.projects import output_of

# Python 3.11 publishes sysconfig's table before it fills it. This makes the filling slow.
FIRST_USE = """
import sysconfig, time
from concurrent.futures import ThreadPoolExecutor
fill = sysconfig._init_posix
sysconfig._init_posix = lambda table: (time.sleep(0.5), fill(table))
import gpuwheel.cli.commands.%s
from uv import find_uv_bin
with ThreadPoolExecutor(2) as pool:
    print(len({*pool.map(lambda _: find_uv_bin(), range(2))}))
"""


@pytest.mark.parametrize("command", ["build", "exec", "test"])
def test_two_threads_can_be_the_first_to_look_for_uv(command):
    assert output_of(sys.executable, "-c", FIRST_USE % command) == "1"
