"""Finds out how many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# The rest of the memory is left for the page cache, the build system and gpuwheel itself.
_USABLE_SHARE = 0.9


def usable_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Return the number of cores, within the limits of CPU affinity and control groups."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    limits = [cores]
    for group in _groups("cpu", cgroups, membership):
        numbers = _numbers(group / "cpu.max")
        if not numbers:  # Version 1 of control groups has a file for each number.
            numbers = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """Return the bytes that steps may use, within the limits of control groups."""
    limits = [psutil.virtual_memory().available]
    for group in _groups("memory", cgroups, membership):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return int(min(limits) * _USABLE_SHARE)


def _groups(controller: str, cgroups: Path, membership: Path) -> Iterator[Path]:
    """Yield this process's control groups (v1 and v2) and their ancestors. Any may set a limit."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield cgroups / controllers / folder


def _numbers(file: Path) -> list[int]:
    """Return the numbers in a control file, without "max" and -1, which mean no limit."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
