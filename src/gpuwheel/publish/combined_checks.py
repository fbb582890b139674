"""What the gates ask of combined wheels: that each is there, has every build, and is current."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.checks.rule import some
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import sha256_of, shown_path
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.matrix.combining import build_name
from gpuwheel.matrix.plan import Plan, ruled_out
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.combined_plan import Combination, combinations_of, planned_combinations
from gpuwheel.publish.gate_input import Problems
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings


@dataclass(frozen=True)
class CombinedRelease:
    """One version of a project, of which one target wants the combined wheels."""

    title: str
    table: TargetSettings
    wheels: Sequence[RecordedWheel]  # This is each wheel of the version with any selected cell.
    # With --missing, this says whether the target has the combined wheel already.
    is_published: Callable[[Combination], bool]

    def gaps(self, plan: Plan, settings: Settings) -> Problems:
        """Report each combined wheel that is absent, and each that lacks a planned cell."""
        combinations = planned_combinations(plan)
        selected = set(plan.cells)
        if not combinations:  # The settings have no matrix, so only the wheels tell what is due.
            selected = {wheel.cell for wheel in self.wheels if not wheel.contents}
            combinations = combinations_of(sorted(selected, key=lambda cell: cell.id))

        absent = defaultdict(list)
        for combination in combinations:
            if not self.table.kind.takes_labels:
                combination.require_all_or_none(self.table)
            if not combination.is_taken_by(self.table):
                continue
            wheels = self._installed_for(combination)
            for wheel in wheels:
                if wheel.unselected_builds:
                    yield from _ruled_out_builds(wheel, settings)
                elif plan.cells:
                    yield from _lacking_builds(wheel, combination)
            is_due = not wheels and selected.issuperset(combination.cells)
            if is_due and not self.is_published(combination):
                absent[combination.platform].append(str(combination.python))
        for platform, pythons in absent.items():
            command = _command(self.wheels[0])
            yield (
                f"{self.title} lacks the combined wheel for Python {some(pythons)} on {platform}",
                f"Put the wheels of all its cells in one folder, and run {command}.",
            )

    def _installed_for(self, combination: Combination) -> list[RecordedWheel]:
        """Return the combined wheels among which an installer would choose for this Python."""
        by_oldest_python = defaultdict(list)
        for wheel in self.wheels:
            name = wheel.wheel.name
            is_for_platform = wheel.cell.platform is combination.platform
            if wheel.contents and is_for_platform and name.installs_on(combination.python):
                by_oldest_python[max(cell.python for cell in wheel.cells)].append(wheel)
        if not by_oldest_python:
            return []
        return by_oldest_python[max(by_oldest_python)]


def _lacking_builds(wheel: RecordedWheel, combination: Combination) -> Problems:
    lacking = [cell.id for cell in combination.served if not wheel.build_of(cell)]
    if lacking:
        yield (
            f"{wheel.path.name} lacks planned cells: {some(lacking, 8)}",
            f"Remove it, put their wheels beside the others, and run {_command(wheel)}. "
            "To ship fewer builds, take the others out of the matrix, as with `exclude`.",
        )


def _ruled_out_builds(wheel: RecordedWheel, settings: Settings) -> Problems:
    """Report a wheel that is left out because of the settings. A flag may leave it out silently."""
    for cell in wheel.cells:
        skipped = ruled_out(cell, settings)
        if skipped and build_name(cell) in wheel.unselected_builds:
            yield (
                f"{wheel.path.name} holds {cell.id}, which is not planned: {skipped.reason}",
                f"Remove the wheel of that cell, and run {_command(wheel)}.",
            )


def outdated_builds(artifact: Artifact, beside: Sequence[RecordedWheel]) -> Problems:
    """Report a combined wheel that was made of other wheels than those now in its folder.

    `beside` has the wheels of its version that this run has read. There may be more in the folder.
    """
    combined = artifact.recorded_wheel
    assert combined.contents
    folder = combined.path.parent
    outdated = []
    for build in combined.contents.builds:
        sha256s = _sha256s_of(build.cell, folder / build.wheel, beside)
        if sha256s and build.sha256 not in sha256s:
            outdated.append(build.name)
    if outdated:
        yield (
            f"{artifact.name} was made of other wheels than those beside it, for {some(outdated)}",
            f"Run {_command(combined)}, and test its result.",
        )


def _sha256s_of(cell: Cell, path: Path, wheels: Sequence[RecordedWheel]) -> set[str]:
    """Return the digest of the file at `path`, or else those of the cell's wheels in its folder."""
    for wheel in wheels:
        if wheel.path == path:
            return {wheel.sha256}
    if path.is_file():
        return {sha256_of(path)}
    sha256s = set()
    for wheel in wheels:
        is_labelled = not wheel.contents and wheel.wheel.name.version.local
        if is_labelled and wheel.path.parent == path.parent and wheel.cell.id == cell.id:
            sha256s.add(wheel.sha256)
    return sha256s


def _command(wheel: RecordedWheel) -> str:
    """Return the command that combines the wheels in this one's folder."""
    return f"`gpuwheel combine {shlex.quote(shown_path(wheel.path.parent))}`"
