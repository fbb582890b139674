"""Measures all the processes that a piece of work starts."""

import resource
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

LARGE = 1 << 30


def measure(work: Callable[[], object]) -> dict[str, float]:
    """Measure the CPU time of all children that were waited for, and their peak memory.

    Memory is their summed RSS, sampled ten times a second.
    """
    peak = large_at_once = 0
    done = threading.Event()

    def sample() -> None:
        nonlocal peak, large_at_once
        while not done.wait(0.1):
            sizes = []
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    sizes.append(child.memory_info().rss)
            peak = max(peak, sum(sizes))
            large_at_once = max(large_at_once, sum(size > LARGE for size in sizes))

    sampler = threading.Thread(target=sample)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "cpu": round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1),
        "wall": round(time.monotonic() - start, 1),
        "peak_gb": round(peak / 1e9, 2),
        "large_at_once": large_at_once,
    }
