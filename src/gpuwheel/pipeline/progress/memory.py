"""Remembers how much a project's cells compiled, so that later ones know their totals."""

import json
from dataclasses import asdict, dataclass

from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.store import CacheEntry, Store
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import digest_of


@dataclass(frozen=True)
class PastBuild:
    """What one cell's build backend compiled."""

    files: int
    cost: float  # This is the CPU time of all its steps, whether they ran or were reused.
    announced: int  # If the build system now names another total, the project has changed.


@dataclass(frozen=True)
class BuildMemory:
    """The past builds of one project, which are kept in the local store."""

    store: Store
    project: str

    @classmethod
    def of(cls, run: Run, origin: str) -> "BuildMemory":
        """Return the memory of the run's project. One with no name is known by its `origin`."""
        return cls(run.machine.coordinator.runner.store, run.project.metadata.name or origin)

    def recall(self, cell: Cell) -> PastBuild | None:
        """Return the last build of any cell that had the same GPU targets."""
        entry = self.store.get_local(self._key(cell))
        if entry is None:
            return None
        return PastBuild(**json.loads(entry.messages))

    def note(self, cell: Cell, build: PastBuild) -> None:
        """Remember a build that has compiled all its files."""
        self.store.put_local(self._key(cell), CacheEntry(messages=json.dumps(asdict(build))))

    def _key(self, cell: Cell) -> str:
        return digest_of("past build", self.project, cell.accelerator.kind, str(cell.targets))
