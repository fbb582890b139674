"""Keeps the tests of many torches within a small disk, for GPUWHEEL_DROP_TORCHES."""

from collections.abc import Sequence
from contextlib import suppress

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError
from gpuwheel.core.host import Command
from gpuwheel.testing.environment import PackageSources
from gpuwheel.testing.runner import Runner
from gpuwheel.testing.suite_run import SuiteRun
from gpuwheel.toolchain.torch.drop import drop_torch


def torch_order(suite_run: SuiteRun) -> tuple[str, str]:
    """Return a sort key that brings together the trials of each torch, and then of each Python."""
    return _torch_of(suite_run.cell), suite_run.cell.python.tag


def _torch_of(cell: Cell) -> str:
    return f"{cell.torch} {cell.torch_build}"


def free_disk(
    runner: Runner,
    package_sources: PackageSources,
    suite_run: SuiteRun,
    remaining: Sequence[SuiteRun],
) -> None:
    """Remove what uv cached for a finished trial, except what the remaining ones need.

    uv keeps an unpacked copy of the tested wheel too, which can be as large as torch. The disks of
    ssh and Modal runners are not this machine's, and are left alone.
    """
    if package_sources.offline:
        return
    clean = ["cache", "clean", "--quiet"]
    own_name = suite_run.recorded_wheel.wheel.name.distribution
    if runner.kind == "local":
        with suppress(CommandError):  # uv gives up if another process keeps its cache locked
            package_sources.tools.uv.run([*clean, own_name], "removing the wheel from uv's cache")
        drop_torch(package_sources.tools, suite_run.cell, [later.cell for later in remaining])
    elif runner.kind == "container":  # it has a cache of its own
        if not remaining or _torch_of(remaining[0].cell) != _torch_of(suite_run.cell):
            names = []  # the whole cache
        elif suite_run.cell.torch and remaining[0].cell.python != suite_run.cell.python:
            names = [own_name, "torch"]
        else:
            names = [own_name]
        runner.host.run(Command([runner.uv, *clean, *names], runner.folder))
