"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_HEADROOM = 0.9  # for the page cache, the build's own drivers and gpuwheel


def usable_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for group in _groups("cpu", cgroups, membership):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us") + _numbers(
            group / "cpu.cfs_period_us"
        )
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def usable_memory(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    limits = [psutil.virtual_memory().available]
    for group in _groups("memory", cgroups, membership):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return int(min(limits) * _HEADROOM)


def _groups(controller: str, cgroups: Path, membership: Path) -> Iterator[Path]:
    """This process's control groups (v1 and v2) and their ancestors, any of which may set a limit."""
    with suppress(OSError):
        for _, controllers, path in (
            line.split(":", 2) for line in membership.read_text().splitlines()
        ):
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (cgroups / controllers / folder for folder in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """The numbers in a control file. "max" and -1, which mean no limit, are left out."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
