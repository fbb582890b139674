"""A wheel with all that the ledger beside it knows of those very bytes."""

import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.versions import Torch
from gpuwheel.ledger import files
from gpuwheel.ledger.builds import BuildRecord, read_record
from gpuwheel.ledger.copies import private_copy
from gpuwheel.ledger.foreign import Guesser
from gpuwheel.ledger.runs import RunRecord, Status, read_run
from gpuwheel.matrix.selection import Selection
from gpuwheel.settings.model import Settings
from gpuwheel.settings.selector import stands_for
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.template import cell_values
from gpuwheel.wheels.wheel import Wheel, read_wheel


@dataclass(frozen=True)
class RecordedWheel:
    wheel: Wheel
    sha256: str
    metadata: bytes | None  # its METADATA file, where it has one
    cell: Cell  # from its record; for a wheel that another tool built, from its name and binaries
    build: BuildRecord | None
    runs: Sequence[RunRecord]  # oldest first

    @property
    def path(self) -> Path:
        """Where the wheel was found. Other bytes may lie there by now: see `checked_copy`."""
        return self.wheel.path

    def values(self, cell: Cell | None = None) -> dict[str, str]:
        """The template fields of its cell, or of one that it stands for."""
        commit = {"commit": self.build.commit[:7]} if self.build and self.build.commit else {}
        return cell_values(cell or self.cell) | {"version": self.wheel.name.version.public} | commit

    def stands_for(self) -> list[Cell]:
        return stands_for(self.cell)

    def demands(self, suites: Sequence[Suite]) -> Iterator[tuple[Suite, Cell]]:
        """Each suite that selects it, with each environment in which that suite has to pass."""
        return (
            (suite, cell)
            for suite in suites
            for cell in self.stands_for()
            if suite.select.matches(cell)
        )

    def definition(self, suite: Suite, cell: Cell, base: Path) -> str:
        """`base` is the folder of the settings."""
        reference = base / suite.reference.render(self.values(cell)) if suite.reference else None
        text = reference.read_bytes() if reference and reference.is_file() else b""
        return suite.definition(text.replace(b"\r\n", b"\n"))

    def outcome(self, suite: str, definition: str, cell: Cell) -> tuple[Status, RunRecord | None]:
        """The last result on each kind of GPU counts, so a pass on one does not undo a failure on another."""
        wanted = (suite, definition, str(cell.python))
        runs = [run for run in self.runs if (run.suite, run.definition, run.python) == wanted]
        runs = [run for run in runs if _is_same_torch(run.torch, cell.torch)]
        ended = [run for run in runs if run.status in ("passed", "failed")]
        # A failure before any GPU was reached is undone by any later result.
        last = {tuple(run.gpus): run for run in ended if run.gpus or run is ended[-1]}.values()
        deciding = next(
            (run for run in last if run.status == "failed"), ended[-1] if ended else None
        )
        return (deciding.status, deciding) if deciding else ("not-run", runs[-1] if runs else None)


def _is_same_torch(recorded: str | None, torch: Torch | None) -> bool:
    """Whether a record names this torch. Labels and settings may spell one release 2.8 or 2.8.0."""
    if recorded is None or torch is None:
        return recorded is None and torch is None
    if recorded == str(torch):
        return True
    facts = compat.torch_facts(torch)
    if torch.nightly or facts is None:
        return False
    series = Torch(False, facts.release.series)
    is_newest_patch = compat.torch_facts(series) == facts
    return is_newest_patch and recorded in (str(series), str(facts.release))


def open_recorded_wheels(paths: Sequence[Path], settings: Settings) -> list[RecordedWheel]:
    folders = {path.parent for path in paths}
    records = [read_record(file) for folder in folders for file in files.find(folder, "build")]
    builds = {record.sha256: record for record in sorted(records, key=lambda record: record.time)}
    guesser = Guesser(settings)
    recorded_wheels = []
    for path in paths:
        wheel, sha256, metadata = _read_once(path)
        build = builds.get(sha256)
        cell = Cell.from_json(build.cell) if build else guesser.cell_of(WheelUnderCheck(wheel))
        recorded_wheels.append(RecordedWheel(wheel, sha256, metadata, cell, build, runs=()))
    return with_latest_runs(recorded_wheels)


def select_wheels(
    recorded_wheels: Sequence[RecordedWheel],
    selection: Selection,
    exempt: Collection[Path] = (),
) -> tuple[list[RecordedWheel], list[tuple[RecordedWheel, str]]]:
    """Return the wheels of the selected cells, and each of the others with the reason.

    `exclude` and `only` apply neither to the files in `exempt` nor to what --match has built.
    """
    selected, others = [], []
    for recorded_wheel in recorded_wheels:
        if recorded_wheel.wheel.name.variant:
            raise UsageError(
                f"{recorded_wheel.path.name} is a variant wheel (PEP 825)",
                "gpuwheel can inspect and check it, but cannot test or publish it.",
            )
        cell, build = recorded_wheel.cell, recorded_wheel.build
        is_matched = cell.vendor_torch or bool(build and build.matched)
        is_exempt = is_matched or recorded_wheel.path in exempt
        reason = selection.why_left_out(cell, is_recorded=build is not None, is_exempt=is_exempt)
        if reason:
            others.append((recorded_wheel, reason))
        else:
            selected.append(recorded_wheel)
    return selected, others


def with_latest_runs(recorded_wheels: Sequence[RecordedWheel]) -> list[RecordedWheel]:
    """Return the same wheels, with the test records that lie beside them now."""
    folders = {recorded_wheel.path.parent for recorded_wheel in recorded_wheels}
    records = [read_run(file) for folder in folders for file in files.find(folder, "test")]
    runs = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        runs[record.sha256].append(record)
    return [
        replace(recorded_wheel, runs=runs[recorded_wheel.sha256])
        for recorded_wheel in recorded_wheels
    ]


def _read_once(path: Path) -> tuple[Wheel, str, bytes | None]:
    """Return a wheel's contents, its sha256 and its METADATA, all from the same bytes."""
    with private_copy(path, path.name) as copy:
        with files.writing_to(copy.parent):  # its binaries are unpacked to that disk too
            wheel = read_wheel(copy)
        metadata = None
        if "METADATA" in wheel.info:
            with zipfile.ZipFile(copy) as archive:
                metadata = archive.read(f"{wheel.info_folders[0]}/METADATA")
        return replace(wheel, path=path), sha256_of(copy), metadata
