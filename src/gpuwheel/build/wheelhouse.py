"""The output folder, and what became of each cell."""

import shutil
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.build.diagnose import diagnose
from gpuwheel.checks.rule import Finding
from gpuwheel.compiler.server.session import Tally
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.files import replacing


@dataclass(frozen=True)
class Twin:
    """A copy of a wheel without its local version label, which PyPI would refuse."""

    wheel: Path
    sha256: str
    record: Path


@dataclass(frozen=True)
class BuiltSdist:
    """The source distribution in the output folder."""

    path: Path
    sha256: str


@dataclass(frozen=True)
class Built:
    """A cell whose wheel has passed its checks and is in the output folder."""

    cell: Cell
    log: Path
    seconds: float
    wheel: Path
    sha256: str
    record: Path
    tally: Tally
    findings: Sequence[Finding]
    twin: Twin | None = None
    sdist: BuiltSdist | None = None
    serves: Sequence[Cell] = ()  # These planned cells turned out to need no wheel of their own.
    uses_stable_abi: bool = False  # Its binaries use torch, but none of its C++ symbols.

    @property
    def files(self) -> dict[Path, str]:
        """The sha256 of each file that the cell has delivered."""
        files = {self.wheel: self.sha256}
        if self.twin:
            files[self.twin.wheel] = self.twin.sha256
        if self.sdist:
            files[self.sdist.path] = self.sdist.sha256
        return files


@dataclass(frozen=True)
class Failed:
    """A cell that has no wheel, and the reason."""

    cell: Cell
    log: Path
    seconds: float
    error: str
    fix: str
    findings: Sequence[Finding]
    kept: Path | None = None  # The folder that --keep has left.
    rejected: Path | None = None  # The wheel in that folder.


CellOutcome = Built | Failed


@dataclass
class Wheelhouse:
    """The output folder, which takes each name from one cell only."""

    folder: Path
    makers: dict[str, Cell] = field(default_factory=dict)  # The cell that made each file name.
    package: str = ""  # In a fleet, this name keeps the logs and the records apart.

    @property
    def logs(self) -> Path:
        return self.folder / "logs" / self.package

    def deliver(self, cell: Cell, wheel: Path) -> Path:
        """Copy a cell's wheel or sdist into the folder, and return its new path."""
        other = self.makers.setdefault(wheel.name, cell)
        if other != cell:
            raise GpuwheelError(
                f"{other.id} has already made a wheel named {wheel.name}",
                "If one wheel serves every Python, set `abi3 = true`. "
                "If not, name {python} in `local-version`.",
            )
        with replacing(self.folder / wheel.name) as temporary:
            shutil.copyfile(wheel, temporary)
        return self.folder / wheel.name

    def remember(self, built: Built) -> None:
        """Take note of what another process has delivered."""
        self.makers[built.wheel.name] = built.cell
        if built.twin:
            self.makers[built.twin.wheel.name] = built.cell

    def log_of(self, cell: Cell) -> Path:
        """Return the path of the cell's log."""
        return self.logs / f"{cell.id}.log"

    def start_log(self, cell: Cell) -> None:
        """Make the cell's log, or empty that of an earlier run."""
        self.log_of(cell).parent.mkdir(parents=True, exist_ok=True)
        self.log_of(cell).write_bytes(b"")

    def failure(
        self, cell: Cell, error: GpuwheelError | OSError, seconds: float, source: Path | None = None
    ) -> Failed:
        """Fail the cell for `error`, and add the explanation to its log.

        Paths in `source` are shown as the project knows them.
        """
        unlogged = ""
        if isinstance(error, CommandError):
            diagnosis = diagnose(error.output)
            message, fix, excerpt = error.message, error.fix or diagnosis.fix, diagnosis.excerpt
            if source:
                excerpt = excerpt.replace(f"{source}/", "")
            if excerpt:
                message += f"\n{excerpt}"
            if not error.logged:
                unlogged = error.output
        elif isinstance(error, GpuwheelError):
            message, fix = error.message, error.fix
        else:
            message, fix = str(error), diagnose(str(error)).fix
        return self._failed(cell, seconds, unlogged, message, fix)

    def crash(self, cell: Cell, error: BaseException, seconds: float) -> Failed:
        """Fail the cell for an exception that gpuwheel did not expect, and log its traceback."""
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        message = f"this is a fault in gpuwheel, not in the project: {summary}"
        fix = "Please report it with the cell's log, which has the traceback."
        return self._failed(cell, seconds, "".join(traceback.format_exception(error)), message, fix)

    def _failed(self, cell: Cell, seconds: float, details: str, message: str, fix: str) -> Failed:
        with suppress(OSError):
            self.log_of(cell).parent.mkdir(parents=True, exist_ok=True)
            with self.log_of(cell).open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"{details}\nerror: {message}\n{fix}\n")
        return Failed(cell, self.log_of(cell), seconds, message, fix, ())
