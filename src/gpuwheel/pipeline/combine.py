"""`gpuwheel combine`, and the same work at the end of a build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.checks.rule import some
from gpuwheel.combine.groups import Group, groups_of
from gpuwheel.combine.wheelhouse import Combined, Refused, combine_group
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.files import require_writable
from gpuwheel.core.host import cancelling
from gpuwheel.hosts.local import LocalHost
from gpuwheel.ledger.recorded_wheel import open_built_wheels, open_recorded_wheels
from gpuwheel.matrix.combining import build_name, why_not_combined
from gpuwheel.matrix.plan import matches_only
from gpuwheel.pipeline.fleet.members import globs_by_name
from gpuwheel.pipeline.options import listed
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.publish.combined_plan import combinations_of
from gpuwheel.settings.model import Settings


@dataclass(frozen=True)
class CombineReport:
    """The combined wheels that were made, and those that could not be."""

    combined: Sequence[Combined] = ()
    refused: Sequence[Refused] = ()

    @property
    def exit_status(self) -> int:
        return 1 if self.refused else 0


def combine(wheelhouse: Path, only: Sequence[str], emit: Emit) -> CombineReport:
    """Combine the wheels in a folder, whichever machines have built them."""
    if wheelhouse.is_file():
        raise UsageError(f"{wheelhouse} is a file", "Name its folder, and choose with --only.")
    paths = find_wheels([wheelhouse])
    require_writable(wheelhouse, "Copy the wheels and their ledger to a folder of your own.")
    wheels, reasons = [], []
    found = open_recorded_wheels(paths, Settings())
    globs = globs_by_name(sorted({wheel.project for wheel in found}), listed(only))
    for wheel in found:
        is_derived = wheel.contents or (wheel.build and wheel.build.twin)
        is_selected = wheel.project in globs and matches_only(wheel.cell, globs[wheel.project])
        if is_derived or not is_selected:
            continue
        reason = why_not_combined(wheel.cell)
        if wheel.build is None:
            reason = "the ledger beside it has no record of its build"
        if reason:
            reasons.append(f"{wheel.path.name} is left out: {reason}")
        else:
            wheels.append(wheel)
    if not wheels:
        matching = " that matches --only" if only else ""
        message = f"{wheelhouse} holds no wheel{matching} that can be combined"
        raise UsageError(message, "\n".join(reasons))
    for reason in reasons:
        emit(Notice(reason, warning=True))
    return _combine_groups(groups_of(wheels))


def combine_built(
    sha256s: Mapping[Path, str], matrix: Sequence[Cell], settings: Settings, emit: Emit
) -> CombineReport:
    """Combine the wheels of one run, for each Python of which it has built the whole `matrix`."""
    wheels = open_built_wheels(sha256s, settings)
    whole_groups = []
    for group in groups_of([wheel for wheel in wheels if not why_not_combined(wheel.cell)]):
        lacking = _lacking(group, matrix)
        if lacking:
            text = f"{group.name} is not written, since this run has no wheel of {some(lacking)}"
            emit(Notice(f"{text}. Once all are in one folder, run `gpuwheel combine` on it"))
        else:
            whole_groups.append(group)
    return _combine_groups(whole_groups)


def _lacking(group: Group, matrix: Sequence[Cell]) -> list[str]:
    """Return the ids of the cells that belong in the group, and are not in it."""
    held = {build_name(wheel.cell) for wheel in group.wheels}
    platform = group.wheels[0].cell.platform
    for combination in combinations_of(matrix):
        if (combination.python, combination.platform) == (group.python, platform):
            return [cell.id for cell in combination.cells if build_name(cell) not in held]
    return []


def _combine_groups(groups: Sequence[Group]) -> CombineReport:
    with cancelling(LocalHost()) as host:
        outcomes = [combine_group(group, host) for group in groups]
    return CombineReport(
        combined=[outcome for outcome in outcomes if isinstance(outcome, Combined)],
        refused=[outcome for outcome in outcomes if isinstance(outcome, Refused)],
    )
