"""Watches processes that a test has caused."""

import time
from contextlib import suppress

import psutil


def wait_until(condition, seconds=60):
    """Returns whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def started(pid_file):
    """The process that writes its id to `pid_file`, once it has."""
    assert wait_until(lambda: pid_file.exists() and pid_file.read_text(), 120)
    return psutil.Process(int(pid_file.read_text()))


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def all_end(processes):
    return wait_until(lambda: not living(processes), 20)
