"""Remembers what a cell's search for switches has found, so that its next build does not repeat it.

A switch is set only if the project makes no GPU code without it, and that can depend on more than
the source. So nothing is remembered where some of that is out of gpuwheel's sight.
"""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gpuwheel.build import variables
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.remedies.memory import RemedyMemory
from gpuwheel.build.switches.changes import Changes
from gpuwheel.build.switches.search import SwitchSearch
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of

_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))


class StaleSwitches(GpuwheelError):
    """The build has to start again, without the switches that were recalled."""


class SwitchMemory:
    """The switches of one cell's last wheel, which are kept beside its other remedies."""

    def __init__(self, memory: RemedyMemory) -> None:
        self._memory = memory
        self._settings = memory.run.project.settings.for_cell(memory.cell)
        # These are digests of the tools with which they were found, and of the latest try's.
        self._recalled_for = ""
        self._tools = ""

    def recall(self, search: SwitchSearch) -> None:
        note = self._memory.read(self._topic()) if self._is_certain() else None
        if note:
            search.resume(Changes(**note["changes"]), note["turned_on"])
            self._recalled_for = note["tools"]

    def require_same_tools(self, build_env: BuildEnv) -> None:
        """Raise StaleSwitches if they were recalled for other tools than this try has had.

        That shows only once the backend has run, since it may ask for more requirements.
        """
        self._tools = digest_of(build_env.cell_tools.pins, build_env.venv.pins())
        if self._recalled_for and self._recalled_for != self._tools:
            self._recalled_for = ""
            raise StaleSwitches("the build's tools have changed; looking for its switches again")

    def note(self, search: SwitchSearch) -> None:
        """Remember a search that has led to a finished wheel."""
        if search.has_searched and self._is_certain():
            turned_on = [str(switch) for switch in search.turned_on]
            note = {"changes": asdict(search.changes), "turned_on": turned_on, "tools": self._tools}
            self._memory.write(self._topic(), note, with_all_code=search.has_judged_a_wheel)

    def _is_certain(self) -> bool:
        if self._settings.before_build or self._settings.after_build:
            return False
        if self._settings.tools == "system" or self._memory.cell.platform is Platform.WIN_AMD64:
            return False
        return not any(device.exists() for device in _GPU_DEVICES)

    def _topic(self) -> str:
        inherited = variables.inherited(self._settings)
        changed_at = []
        for folder in inherited.get("PATH", "").split(os.pathsep):
            with suppress(OSError):  # A program such as nvidia-smi may have come or gone.
                changed_at.append(Path(folder).stat().st_mtime_ns)
        return digest_of("switches", inherited, changed_at)
