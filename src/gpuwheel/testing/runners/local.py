"""Runs suites on this machine."""

import platform
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import Self

from uv import find_uv_bin

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import python_request
from gpuwheel.testing.runners.base import SCRIPTS, Runner, RunnerRequest
from gpuwheel.toolchain.provisioned import Provisioned
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.drop import drop_torch


class LocalRunner(Runner):
    """The machine that runs gpuwheel. Tests share their Pythons and uv's cache with builds."""

    system = SYSTEM
    shares_uv_cache = True

    @classmethod
    def start(cls, request: RunnerRequest, stack: ExitStack) -> Self:
        folder = Path(tempfile.mkdtemp(prefix="gpuwheel-test-", dir=request.scratch))
        runner = cls(LocalHost(), platform.machine().lower(), folder, find_uv_bin())
        runner.put(SCRIPTS, folder)
        return runner

    def close(self) -> None:
        super().close()
        self.remove(self.folder)

    def read(self, file: PurePath) -> bytes | None:
        if not Path(file).is_file():
            return None
        return Path(file).read_bytes()

    def remove(self, folder: PurePath) -> None:
        remove_tree(Path(folder))

    def share_folders(self, folders: Sequence[Path]) -> list[str]:
        return [str(folder.absolute()) for folder in folders]

    def find_python(self, cell: Cell, tools: ToolStore) -> str:
        arguments = ["python", "find", "--system", python_request(cell.python)]
        try:
            return tools.uv.run(arguments, "finding Python").strip()
        except CommandError:
            return str(Provisioned(tools, cell.platform).python(cell.python).executable)

    def uv_flags(self, tools: ToolStore) -> list[str]:
        return [f"--cache-dir={tools.uv.cache_for_new_wheels}"]

    def free_disk(
        self, tools: ToolStore, distribution: str, cell: Cell, remaining: Sequence[Cell]
    ) -> None:
        clean = ["cache", "clean", "--quiet", distribution]
        with suppress(CommandError):  # uv gives up if another process keeps its cache locked.
            tools.uv.run(clean, "removing the wheel from uv's cache")
        drop_torch(tools, cell, remaining)
