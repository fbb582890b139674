"""Runs suites in a docker or podman container on this machine."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from gpuwheel.core.cell import Cell
from gpuwheel.core.host import Command
from gpuwheel.hosts.container import ContainerHost, find_engine, gpu_options
from gpuwheel.hosts.local import after_kill
from gpuwheel.testing.runners.base import RunnerRequest
from gpuwheel.testing.runners.remote import RemoteRunner
from gpuwheel.toolchain.store import ToolStore


class ContainerRunner(RemoteRunner):
    """A container of the suite's `image`. It has a uv cache of its own, on this machine's disk."""

    has_image = True

    @classmethod
    def start(cls, request: RunnerRequest, stack: ExitStack) -> Self:
        engine = find_engine()
        host = ContainerHost(engine)
        stack.enter_context(after_kill(host.stop_command()))
        stack.callback(host.cancel)
        options = []
        if request.suite.gpu:
            options += gpu_options(engine, request.vendor)
        options += request.suite.runner_options
        host.start(str(request.image.name), options, request.seconds)
        return cls.prepare(host)

    def free_disk(
        self, tools: ToolStore, distribution: str, cell: Cell, remaining: Sequence[Cell]
    ) -> None:
        if not remaining or not _has_same_torch(remaining[0], cell):
            packages = []  # Without names, uv empties the whole cache.
        elif cell.torch and remaining[0].python != cell.python:
            packages = [distribution, "torch"]
        else:
            packages = [distribution]
        self.host.run(Command([self.uv, "cache", "clean", "--quiet", *packages], self.folder))


def _has_same_torch(cell: Cell, other: Cell) -> bool:
    return (cell.torch, cell.torch_build) == (other.torch, other.torch_build)
