"""What every target implements, and what it is given when it is opened."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.net.uv import Uv
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.model import Settings


@dataclass(frozen=True)
class TargetContext:
    """What a module's `open_target(table, context)` gets besides its [[publish]] table."""

    settings: Settings
    base: Path  # Relative folders start here.
    uv: Uv


class Target(Protocol):
    """A place that takes wheels.

    Only `send` changes anything. If the place is public, only `send` needs credentials.
    """

    title: str

    def place(self, artifact: Artifact) -> str:
        """Return where the artifact goes. Two with the same place cannot both be published."""

    def listing(self, project: str, cell: Cell | None, values: Values) -> Listing:
        """Return the files that are published where this cell's wheel would go.

        A combined wheel has no cell.
        """

    def stored_sha256(self, artifact: Artifact) -> str | None:
        """Return the sha256 of the file in the artifact's place, or None if there is none."""

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        """Yield each reason why the target cannot take these on top of what it has."""

    def require_access(self) -> None:
        """Raise an error if it is clear already that `send` would not be allowed."""

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        """Upload the artifacts that the target lacks, and call `sent` for each.

        It also finishes whatever an interrupted run left undone.
        """


@runtime_checkable
class YankingTarget(Target, Protocol):
    """A target whose wheels gpuwheel can yank."""

    def find(self, pattern: str) -> Mapping[str, str]:
        """Return the path and the file name of each published wheel that matches `pattern`."""

    def combined_with(self, paths: Collection[str]) -> Sequence[str]:
        """Name the other unyanked wheels that seem to be combined from those at `paths`."""

    def mark(self, paths: Collection[str], yanked: str | None) -> None:
        """Yank the wheels at `paths` with the reason `yanked`, or unyank them if it is None."""
