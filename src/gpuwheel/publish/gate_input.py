"""What the gates look at, and the form of what they find."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.checks.judge import judge
from gpuwheel.checks.rule import Finding
from gpuwheel.checks.wheel_under_check import Destination as Limits
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.matrix.plan import Plan
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import Assignment, NameAndVersion, project_version_of
from gpuwheel.settings.model import Settings

Problems = Iterator[tuple[str, str]]  # Each is a message and its fix.


@dataclass(frozen=True)
class GateInput:
    """All that the gates look at."""

    assignments: Sequence[Assignment]
    selected: Sequence[Artifact]  # This is each wheel with a selected cell, taken or not.
    settings: Settings
    base: Path
    plan: Plan
    missing: bool  # With --missing, a cell that a target already has counts as present.
    needs_imports: bool = False  # A wheel that no suite selects must have been imported.

    @cached_property
    def wheels(self) -> list[Artifact]:
        """Each wheel that some target takes, listed once."""
        wheels = {}
        for assignment in self.assignments:
            for artifact in assignment.artifacts:
                if artifact.is_wheel:
                    wheels[artifact.path] = artifact
        return list(wheels.values())

    def wheels_of(self, release: NameAndVersion) -> list[RecordedWheel]:
        """Return the selected wheels of one version of a project."""
        return [
            each.recorded_wheel for each in self.selected if project_version_of(each) == release
        ]

    @cached_property
    def findings(self) -> list[tuple[Artifact, Finding]]:
        """The errors that the rules find in each wheel, given the limits of its targets."""
        limits: dict[Path, list[Limits]] = defaultdict(list)
        for assignment in self.assignments:
            table = assignment.destination.settings
            if table.limits:
                for artifact in assignment.artifacts:
                    limits[artifact.path].append(table.limits)
        findings = []
        for wheel in self.wheels:
            for error in self._errors(wheel.recorded_wheel, limits[wheel.path]):
                findings.append((wheel, error))
        return findings

    def _errors(self, recorded_wheel: RecordedWheel, limits: Sequence[Limits]) -> list[Finding]:
        settings = self.settings.for_cell(recorded_wheel.cell)
        expectations = Expectations(destinations=limits)
        if recorded_wheel.build:
            expectations = Expectations(
                recorded_wheel.cell,
                settings.archs is not None,
                self.settings.stable_abi,
                destinations=limits,
            )
        waive = set()
        for cell in recorded_wheel.cells:
            waive |= recorded_wheel.waivers(self.settings.for_cell(cell))
        return judge(WheelUnderCheck(recorded_wheel.wheel, expectations), waive).errors
