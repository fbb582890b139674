"""Measures all the processes that a piece of work starts."""

import ctypes
import os
import resource
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

LARGE = 1 << 30

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_END = 60
_PEAKS = ("peak_gb", "large_at_once")
_SUMS = ("cpu", "wall", "other_cpu")


def measure(work: Callable[[], object]) -> dict[str, float]:
    """Measure the processes that `work` starts, and all their descendants.

    The kernel counts a process's CPU time for whoever waits for it. So this process adopts each
    descendant that loses its parent, such as a daemon, and waits for it. `work` must see to it
    that they all end, and must not use a `LocalHost`, whose keeper would stay.

    Memory is their summed RSS, sampled ten times a second. `other_cpu` is the CPU time that the
    rest of the machine used meanwhile. It is near zero on an idle machine, and would also show a
    process that was not counted.
    """
    earlier = set(psutil.Process().children(recursive=True))
    children_before = _cpu_of(resource.RUSAGE_CHILDREN)
    own_before = _cpu_of(resource.RUSAGE_SELF)
    machine_before = _cpu_of_machine()
    start = time.monotonic()
    with _adopting_orphans(), _sampling_memory(earlier) as samples:
        work()
        _wait_for_orphans(earlier)
    cpu = _cpu_of(resource.RUSAGE_CHILDREN) - children_before
    own = _cpu_of(resource.RUSAGE_SELF) - own_before
    return {
        "cpu": round(cpu, 1),
        "wall": round(time.monotonic() - start, 1),
        "other_cpu": round(max(_cpu_of_machine() - machine_before - cpu - own, 0), 1),
        "peak_gb": round(max(map(sum, samples)) / 1e9, 2),
        "large_at_once": max(sum(size > LARGE for size in sizes) for sizes in samples),
    }


def cpu_so_far(pid: int) -> float:
    """Return the CPU time of a running process and its descendants, including those that ended."""
    process = psutil.Process(pid)
    seconds = 0.0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def in_sequence(measurements: Iterable[dict]) -> dict[str, float]:
    """Return the figures of measurements that were made one after another, taken as one."""
    measurements = list(measurements)
    sums = {name: round(sum(each[name] for each in measurements), 1) for name in _SUMS}
    peaks = {name: max(each[name] for each in measurements) for name in _PEAKS}
    return sums | peaks


def _cpu_of(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def _cpu_of_machine() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    _set_subreaper(1)
    try:
        yield
    finally:
        _set_subreaper(0)


def _set_subreaper(value: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot adopt orphaned processes")


def _wait_for_orphans(earlier: set[psutil.Process]) -> None:
    """Wait until the only children are those in `earlier`."""
    deadline = time.monotonic() + _SECONDS_TO_END
    while True:
        orphans = set(psutil.Process().children()) - earlier
        if not orphans:
            return
        if time.monotonic() > deadline:
            raise SystemExit(f"these processes outlived the work: {orphans}")
        for orphan in orphans:
            os.waitpid(orphan.pid, os.WNOHANG)
        time.sleep(0.01)


@contextmanager
def _sampling_memory(earlier: set[psutil.Process]) -> Iterator[list[list[int]]]:
    """Yield a list that collects samples. Each has the size of every new descendant."""
    samples: list[list[int]] = [[]]
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            sizes = []
            for child in set(psutil.Process().children(recursive=True)) - earlier:
                with suppress(psutil.Error):
                    sizes.append(child.memory_info().rss)
            samples.append(sizes)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()
