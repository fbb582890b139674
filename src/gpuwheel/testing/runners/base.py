"""The interface of a machine that runs suites, whichever way it is reached."""

import json
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, ClassVar, Self

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError
from gpuwheel.core.host import Command, Host, run_checked
from gpuwheel.core.image import Image
from gpuwheel.core.system import SYSTEM, OperatingSystem
from gpuwheel.settings.suites import Suite
from gpuwheel.toolchain.store import ToolStore

_PACKAGE = Path(__file__).parents[2]
# Every runner has a copy of these scripts in its folder.
SCRIPTS = {
    "agent.py": _PACKAGE / "testing" / "agent.py",
    "probe.py": _PACKAGE / "hosts" / "probe.py",
}
_SCRIPT_TIMEOUT_SECONDS = 600  # A package can hang while it is imported.


@dataclass(frozen=True)
class RunnerRequest:
    """What a runner needs to know in order to start."""

    suite: Suite
    image: Image
    vendor: str  # This is "cuda" or "rocm".
    seconds: int  # The runner is needed for at most this long.
    scratch: Path  # This temporary folder is on the machine that runs gpuwheel.


@dataclass(frozen=True)
class Runner(ABC):
    """A started machine, with a folder for this run and a uv."""

    host: Host
    machine: str  # This is the processor, such as "x86_64".
    folder: PurePath
    uv: str

    system: ClassVar[OperatingSystem]
    # Whether it starts from an image, whose variables and libraries are there on purpose.
    has_image: ClassVar[bool] = False
    # Whether it picks GPUs by the suite's type itself, and may give a better one.
    chooses_gpu_type: ClassVar[bool] = False
    # Whether all runners of this kind use the same uv cache.
    shares_uv_cache: ClassVar[bool] = False

    @classmethod
    def image_for(
        cls, suite: Suite, values: Mapping[str, str], project: Callable[[], Path]
    ) -> Image:
        """Return the suite's image for one cell. Calling `project` fetches the project."""
        if suite.image:
            return Image(suite.image.render(values))
        return Image()

    @classmethod
    @abstractmethod
    def start(cls, request: RunnerRequest, stack: ExitStack) -> Self:
        """Start the machine. `stack` is unwound after `close`, or if the start fails."""

    def close(self) -> None:
        """End all commands, and remove what this run would leave behind."""
        self.host.cancel()

    @abstractmethod
    def read(self, file: PurePath) -> bytes | None:
        """Return the contents of a file on the runner, or None if there is none."""

    @abstractmethod
    def remove(self, folder: PurePath) -> None:
        """Delete a folder on the runner."""

    @abstractmethod
    def share_folders(self, folders: Sequence[Path]) -> list[str]:
        """Make local folders of wheels readable on the runner, and return their paths there."""

    @abstractmethod
    def find_python(self, cell: Cell, tools: ToolStore) -> str:
        """Return the value of `uv venv --python` that gives the cell's Python."""

    def uv_flags(self, tools: ToolStore) -> list[str]:
        """Return the flags that every call of uv needs on this runner."""
        return []

    def free_disk(
        self, tools: ToolStore, distribution: str, cell: Cell, remaining: Sequence[Cell]
    ) -> None:
        """Remove what uv cached to test `cell`, except what the `remaining` cells need.

        This is called for GPUWHEEL_DROP_TORCHES. uv also keeps an unpacked copy of the tested
        `distribution`, which can be as large as torch. By default nothing is removed, which is
        right for a disk that is not this machine's.
        """
        return

    @property
    def project_folder(self) -> PurePath:
        """The runner's copy of the project, in which a suite's commands run."""
        return self.folder / "project"

    def put(self, files: Mapping[str, Path | str], target: PurePath) -> None:
        """Create `files` in the folder `target`. Each is a local file or folder, or a text."""
        with tempfile.TemporaryDirectory(prefix="gpuwheel-") as staging:
            for name, contents in files.items():
                if isinstance(contents, Path):
                    SYSTEM.link(Path(staging, name), contents.absolute())
                else:
                    Path(staging, name).write_text(contents, encoding="utf-8")
            self.host.put(Path(staging), str(target))

    def ask(
        self,
        python: str,
        action: str,
        request: object,
        env: Mapping[str, str] | None = None,
        what: str = "",
        script: str = "agent.py",
    ) -> dict[str, Any]:
        """Call the function `action` of one of the `SCRIPTS`, and return its answer."""
        request_file = f"request-{os.urandom(4).hex()}.json"
        self.put({request_file: json.dumps(request)}, self.folder)
        command = Command([python, script, action, request_file], self.folder, env)
        command = self.system.limited(command, _SCRIPT_TIMEOUT_SECONDS, says_so=True)
        printed = run_checked(self.host, command, what or f"running {python}")
        # The answer is not always the last line, since a package may print as Python exits.
        for line in reversed(printed.splitlines()):
            with suppress(ValueError):
                answer = json.loads(line)
                if isinstance(answer, dict):
                    return answer
        raise CommandError(f"{what or python} ended early", printed)
