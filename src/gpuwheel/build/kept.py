"""The tree that `build --keep` leaves of a failed cell, and that `exec --kept` opens again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError

_NOTE = "kept.json"


@dataclass(frozen=True)
class KeptTree:
    """A failed cell's folder, with what is needed to give it the same tools again."""

    folder: Path
    cell: Cell
    locked: Mapping[str, Sequence[str]]
    remedies: Remedies  # These are those of the build's last try.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the note that `write` has left in `folder`."""
        try:
            note = json.loads((folder / _NOTE).read_bytes())
            cell = Cell.from_json(note["cell"])
            return cls(folder, cell, note["locked"], Remedies.from_json(note["remedies"]))
        except (FileNotFoundError, ValueError, KeyError):
            message = f"{folder} is not a folder that `build --keep` has left"
            fix = "Build again with --keep, and use the command that it prints."
            raise UsageError(message, fix) from None

    def write(self) -> None:
        """Leave a note in the folder, from which `read` can make this object again."""
        note = {
            "cell": self.cell.to_json(),
            "locked": self.locked,
            "remedies": self.remedies.to_json(),
        }
        (self.folder / _NOTE).write_text(json.dumps(note), encoding="utf-8")

    @property
    def workspace(self) -> Workspace:
        """The cell's workspace in the kept folder."""
        return Workspace(self.folder / self.cell.id)
