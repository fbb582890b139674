"""What all runners share that are reached through a shell on another Linux system."""

import platform
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Self

from uv import find_uv_bin

from gpuwheel.core.cell import Cell
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.system import Posix
from gpuwheel.net.uv import python_request
from gpuwheel.testing.runners.base import SCRIPTS, Runner
from gpuwheel.toolchain.store import ToolStore

_PREPARE = 'uname -m && mktemp -d "${TMPDIR:-/tmp}/gpuwheel-test-XXXXXX"'


class RemoteRunner(Runner):
    """A runner that does not see this machine's files. A subclass only has to start its host."""

    system = Posix()

    @classmethod
    def prepare(cls, host: Host) -> Self:
        """Make a folder on a started host, with the scripts and, if it can run there, our uv."""
        printed = run_checked(host, Command(["sh", "-c", _PREPARE]), "reaching the runner")
        *_, machine, folder = printed.splitlines()
        files = dict(SCRIPTS)
        uv = "uv"
        if platform.system() == "Linux" and platform.machine() == machine:
            files["uv"] = Path(find_uv_bin())
            uv = f"{folder}/uv"
        runner = cls(host, machine, PurePosixPath(folder), uv)
        runner.put(files, runner.folder)
        return runner

    def read(self, file: PurePath) -> bytes | None:
        result = self.host.run(Command(["cat", str(file)]))
        if result.status:
            return None
        return result.stdout

    def remove(self, folder: PurePath) -> None:
        self.host.run(Command(["rm", "-rf", str(folder)]))

    def share_folders(self, folders: Sequence[Path]) -> list[str]:
        copies = {f"links{number}": folder for number, folder in enumerate(folders)}
        self.put(copies, self.folder)
        return [str(self.folder / name) for name in copies]

    def find_python(self, cell: Cell, tools: ToolStore) -> str:
        return python_request(cell.python)
