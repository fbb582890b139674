"""A wheel, together with the records that the ledger beside it has for the same sha256."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import sha256_of, writing_to
from gpuwheel.core.versions import Torch
from gpuwheel.ledger import files
from gpuwheel.ledger.builds import BuildRecord, read_record
from gpuwheel.ledger.copies import Changed, private_copy
from gpuwheel.ledger.foreign import CellGuesser
from gpuwheel.ledger.runs import RunRecord, Status, read_run
from gpuwheel.matrix.selection import Selection
from gpuwheel.settings.model import CellSettings, Settings
from gpuwheel.settings.selector import stands_for
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.template import cell_values
from gpuwheel.wheels.combined import Build, Contents, contents_of, wheel_of
from gpuwheel.wheels.wheel import Wheel, read_wheel


@dataclass(frozen=True)
class RecordedWheel:
    """A wheel's contents, its cell, and its records of building and testing."""

    wheel: Wheel
    sha256: str
    metadata: bytes | None  # This is its METADATA file, if it has one.
    # It comes from the build record, or is guessed if there is none. See also `cells`.
    cell: Cell
    build: BuildRecord | None
    runs: Sequence[RunRecord]  # The oldest comes first.
    # `select_wheels` may take a combined wheel for only some of its builds. This has the name of
    # each other build, with the reason.
    unselected_builds: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """Where the wheel was found. The file may have changed since: see `checked_copy`."""
        return self.wheel.path

    @property
    def project(self) -> str:
        """The normalised name by which a fleet knows the wheel's project."""
        if self.build:
            return self.build.project
        return canonicalize_name(self.wheel.name.distribution)

    @cached_property
    def contents(self) -> Contents | None:
        """The builds that it holds, if it is a combined wheel."""
        return contents_of(self.wheel)

    @property
    def cells(self) -> list[Cell]:
        """The cell of each build in a combined wheel, or else the wheel's one cell."""
        if self.contents:
            return [build.cell for build in self.contents.builds]
        return [self.cell]

    def values(self, cell: Cell | None = None) -> dict[str, str]:
        """Return the template fields of the wheel's own cell, or of another that it covers."""
        values = cell_values(cell or self.cell)
        values["version"] = self.wheel.name.version.public
        if self.build and self.build.commit:
            values["commit"] = self.build.commit[:7]
        return values

    def waivers(self, settings: CellSettings) -> set[str]:
        """Return the rules that the settings waive, and those that were waived at the build."""
        rules = set(settings.waive)
        if self.build:
            rules.update(finding.rule for finding in self.build.waived)
        return rules

    def stands_for(self) -> list[Cell]:
        """Return one cell for each Python and torch that the wheel covers, build by build."""
        if not self.contents:
            return stands_for(self.cell)
        return [cell for cell, _ in self._served.values()]

    def build_of(self, cell: Cell) -> Build | None:
        """Return the build of a combined wheel that covers the cell, or None if there is none."""
        if cell.id not in self._served:
            return None
        return self._served[cell.id][1]

    def build_name(self, cell: Cell) -> str:
        """Return the name of the build that covers the cell, or "" for a plain wheel."""
        build = self.build_of(cell)
        return build.name if build else ""

    def wheel_for(self, cell: Cell) -> Wheel:
        """Return the wheel as the cell sees it: of a combined wheel, only the cell's build."""
        build = self.build_of(cell)
        if self.contents and build:
            return wheel_of(self.wheel, self.contents, build)
        return self.wheel

    def requirements_for(self, cell: Cell) -> list[Requirement]:
        """Return its requirements, with those in the extra of the cell's build as plain ones."""
        build = self.build_of(cell)
        if not (build and build.extra):
            return self.wheel.requirements
        condition = re.compile(rf'(\s*;| and) extra == "{re.escape(build.extra)}"$')
        return [Requirement(condition.sub("", str(each))) for each in self.wheel.requirements]

    @cached_property
    def _served(self) -> dict[str, tuple[Cell, Build]]:
        """Each cell that a combined wheel covers, with its build, by the cell's id."""
        served = {}
        if self.contents:
            for build in self.contents.builds:
                for cell in stands_for(build.cell):
                    # An abi3 build may start at an older Python than the combined wheel does.
                    if self.wheel.name.installs_on(cell.python):
                        served[cell.id] = cell, build
        return served

    def required_runs(self, suites: Sequence[Suite]) -> Iterator[tuple[Suite, Cell]]:
        """Yield each suite that the wheel must pass, with each cell in which it must pass."""
        for suite in suites:
            for cell in self.stands_for():
                if suite.select.matches(cell):
                    yield suite, cell

    def cells_without_suite(self, suites: Sequence[Suite]) -> list[Cell]:
        """Return the wheel's cells if no suite selects it. Each build of it is judged by itself."""
        selected = {self.build_name(cell) for _, cell in self.required_runs(suites)}
        return [cell for cell in self.stands_for() if self.build_name(cell) not in selected]

    def definition(self, suite: Suite, cell: Cell, base: Path) -> str:
        """Return the digest of the suite and of its reference file, which is relative to `base`."""
        text = b""
        if suite.reference:
            reference = base / suite.reference.render(self.values(cell))
            if reference.is_file():
                text = reference.read_bytes()
        return suite.definition(text.replace(b"\r\n", b"\n"))

    def outcome(self, suite: str, definition: str, cell: Cell) -> tuple[Status, RunRecord | None]:
        """Return the status of a suite in a cell, and the run that decides it.

        The last result on each kind of GPU counts, so a pass on one does not undo a failure on
        another. A failure before any GPU was reached is undone by any later result.
        """
        build = self.build_name(cell)
        runs = []
        for run in self.runs:
            is_same_suite = run.suite == suite and run.definition == definition
            is_same_build = run.python == str(cell.python) and run.build == build
            if is_same_suite and is_same_build and _is_same_torch(run.torch, cell.torch):
                runs.append(run)
        if not runs:
            return "not-run", None
        finished = [run for run in runs if run.status in ("passed", "failed")]
        if not finished:
            return "not-run", runs[-1]
        latest = finished[-1]
        last_by_gpus = {tuple(run.gpus): run for run in finished if run.gpus or run is latest}
        for run in last_by_gpus.values():
            if run.status == "failed":
                return run.status, run
        return latest.status, latest


def _is_same_torch(recorded: str | None, torch: Torch | None) -> bool:
    """Whether a record names this torch. One release may be spelled as 2.8 or as 2.8.0."""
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
    """Read each wheel, and the records in the ledger beside it."""
    records: list[BuildRecord] = []
    for folder in {path.parent for path in paths}:
        records += map(read_record, files.find(folder, "build"))
    records.sort(key=lambda record: record.time)
    builds = {record.sha256: record for record in records}  # The latest record wins.
    guesser = CellGuesser(settings)
    recorded_wheels = []
    for path in paths:
        wheel, sha256, metadata = _read_once(path)
        build = builds.get(sha256)
        contents = contents_of(wheel)
        if build:
            cell = Cell.from_json(build.cell)
        elif contents:
            cell = contents.builds[-1].cell
        else:
            cell = guesser.cell_of(WheelUnderCheck(wheel))
        recorded_wheels.append(RecordedWheel(wheel, sha256, metadata, cell, build, runs=()))
    return with_latest_runs(recorded_wheels)


def open_built_wheels(sha256s: Mapping[Path, str], settings: Settings) -> list[RecordedWheel]:
    """Read the wheels among the files that this run has built, and raise if one has changed."""
    wheels = open_recorded_wheels([path for path in sha256s if path.suffix == ".whl"], settings)
    for wheel in wheels:
        if wheel.sha256 != sha256s[wheel.path]:
            raise Changed(wheel.path, "it was built")
    return wheels


def select_wheels(
    recorded_wheels: Sequence[RecordedWheel],
    selection: Selection,
    exempt: Collection[Path] = (),
) -> tuple[list[RecordedWheel], list[tuple[RecordedWheel, str]]]:
    """Return the wheels of the selected cells, and each of the others with the reason.

    `exclude` and `only` apply neither to the files in `exempt` nor to what --match has built.
    A combined wheel is taken if any of its builds is selected: see its `unselected_builds`.
    """
    selected, others = [], []
    torch_users = {wheel.project for wheel in recorded_wheels if wheel.cell.torch}
    # --torch says nothing about a project without torch that lies among others.
    any_torch = replace(selection, flagged=set(selection.flagged) - {"torch"})
    for recorded_wheel in recorded_wheels:
        if recorded_wheel.wheel.name.variant:
            raise UsageError(
                f"{recorded_wheel.path.name} is a variant wheel (PEP 825)",
                "gpuwheel can inspect and check it, but cannot test or publish it.",
            )
        cell, build = recorded_wheel.cell, recorded_wheel.build
        is_matched = cell.vendor_torch or bool(build and build.matched)
        is_exempt = is_matched or recorded_wheel.path in exempt
        own = selection
        if torch_users and recorded_wheel.project not in torch_users:
            own = any_torch
        unselected = _unselected_builds(recorded_wheel, own, is_exempt=is_exempt)
        reason = None
        if not recorded_wheel.contents:
            reason = own.why_left_out(cell, is_recorded=build is not None, is_exempt=is_exempt)
        elif len(unselected) == len(recorded_wheel.cells):
            reason = next(iter(unselected.values()))
        if reason:
            others.append((recorded_wheel, reason))
        else:
            selected.append(replace(recorded_wheel, unselected_builds=unselected))
    return selected, others


def _unselected_builds(
    recorded_wheel: RecordedWheel, selection: Selection, *, is_exempt: bool
) -> dict[str, str]:
    """Return why each build of a combined wheel is not selected, for those that are not."""
    reasons = {}
    if recorded_wheel.contents:
        for build in recorded_wheel.contents.builds:
            reason = selection.why_left_out(build.cell, is_recorded=True, is_exempt=is_exempt)
            if reason:
                reasons[build.name] = reason
    return reasons


def with_latest_runs(recorded_wheels: Sequence[RecordedWheel]) -> list[RecordedWheel]:
    """Return the same wheels, with the test records that are beside them now."""
    records: list[RunRecord] = []
    for folder in {wheel.path.parent for wheel in recorded_wheels}:
        records += map(read_run, files.find(folder, "test"))
    runs = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        runs[record.sha256].append(record)
    return [replace(wheel, runs=runs[wheel.sha256]) for wheel in recorded_wheels]


def _read_once(path: Path) -> tuple[Wheel, str, bytes | None]:
    """Return a wheel's contents, its sha256 and its METADATA, all from the same bytes."""
    with private_copy(path, path.name) as copy:
        with writing_to(copy.parent):  # Its binaries are unpacked to that disk too.
            wheel = read_wheel(copy)
        metadata = None
        if "METADATA" in wheel.info:
            with zipfile.ZipFile(copy) as archive:
                metadata = archive.read(f"{wheel.info_folders[0]}/METADATA")
        return replace(wheel, path=path), sha256_of(copy), metadata
