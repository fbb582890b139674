"""The gate `complete`, which finds what a release would lack at each target."""

from collections import defaultdict
from collections.abc import Sequence

from gpuwheel.checks.rule import some
from gpuwheel.core.cell import Cell
from gpuwheel.publish.assignment import Assignment, project_version_of
from gpuwheel.publish.combined_checks import CombinedRelease
from gpuwheel.publish.combined_plan import Combination
from gpuwheel.publish.gate_input import GateInput, Problems
from gpuwheel.publish.missing import (
    ProjectVersion,
    cells_for_project,
    has_cell,
    has_combined,
    has_sdist,
)
from gpuwheel.publish.targets.destination import Destination


def find_gaps(gate_input: GateInput) -> Problems:
    """Report the planned cells and the sdists that each target would be left without.

    Each version is checked by itself, so that a leftover wheel fills no gap in a newer version.
    """
    releases = {project_version_of(wheel) for wheel in gate_input.wheels}
    for assignment in gate_input.assignments:
        releases.update(assignment.combined)
    commits = {}
    for wheel in gate_input.selected:
        build = wheel.recorded_wheel.build
        if project_version_of(wheel) in releases:
            commits[project_version_of(wheel)] = build.commit if build else None
    for assignment in gate_input.assignments:
        table = assignment.destination.settings
        if not table.wheels:
            yield from _lacking_sdists(gate_input, assignment)
            continue
        wanted = [cell for cell in gate_input.plan.cells if table.select.takes_wheel_of(cell)]
        artifacts = defaultdict(list)
        for artifact in assignment.artifacts:
            artifacts[project_version_of(artifact)].append(artifact)
        for (project, version), commit in commits.items():
            of_version = Assignment(assignment.destination, artifacts[project, version])
            project_version = ProjectVersion(project, version, commit)
            is_combined = (project, version) in assignment.combined
            if is_combined:
                yield from _combined_gaps(gate_input, assignment.destination, project_version)
            if table.kind.takes_labels or not is_combined:
                yield from _gaps(gate_input, of_version, project_version, wanted)
            has_only_wheels = all(artifact.is_wheel for artifact in of_version.artifacts)
            if table.takes_sdist and of_version.artifacts and has_only_wheels:
                fix = "Put it beside the wheels, as `build` does, or set `sdist = false`."
                yield f"{_title(project_version, assignment.destination)} lacks its sdist", fix


def _title(project_version: ProjectVersion, destination: Destination) -> str:
    return f"{project_version.project} {project_version.version} for {destination.target.title}"


def _combined_gaps(
    gate_input: GateInput, destination: Destination, project_version: ProjectVersion
) -> Problems:
    def is_published(combination: Combination) -> bool:
        if not gate_input.missing:
            return False
        return has_combined(destination, combination, project_version, gate_input.settings)

    wheels = gate_input.wheels_of((project_version.project, project_version.version))
    title = _title(project_version, destination)
    release = CombinedRelease(title, destination.settings, wheels, is_published)
    return release.gaps(gate_input.plan, gate_input.settings)


def _lacking_sdists(gate_input: GateInput, assignment: Assignment) -> Problems:
    """Report each version that has no sdist, for a target that takes nothing else."""
    destination = assignment.destination
    offered = {project_version_of(sdist) for sdist in assignment.artifacts}
    wheels = {project_version_of(wheel): wheel for wheel in assignment.sdist_only}
    for (project, version), wheel in wheels.items():
        if (project, version) in offered:
            continue
        cell = wheel.recorded_wheel.cell
        project_version = ProjectVersion(project, version, None)
        if gate_input.missing and has_sdist(destination, cell, project_version):
            continue
        message = f"{_title(project_version, destination)} lacks its sdist"
        yield message, "Put it beside the wheels, as `build` does."


def _gaps(
    gate_input: GateInput,
    assignment: Assignment,
    project_version: ProjectVersion,
    wanted: Sequence[Cell],
) -> Problems:
    """Report the cells that lack a wheel of their own in `assignment`, which is of one version."""
    destination = assignment.destination
    artifacts = [each for each in assignment.artifacts if not each.recorded_wheel.contents]
    offered: set[str] = set()
    for artifact in artifacts:
        offered.update(cell.id for cell in artifact.recorded_wheel.stands_for())
    wanted = cells_for_project(wanted, [artifact.recorded_wheel.cell for artifact in artifacts])
    lacking = [cell for cell in wanted if cell.id not in offered]
    fix = "Build them. If they are published already, pass --missing."
    if gate_input.missing:
        settings = gate_input.settings
        lacking = [
            cell for cell in lacking if not has_cell(destination, cell, project_version, settings)
        ]
        fix = "Build them."
    if lacking:
        title = _title(project_version, destination)
        yield f"{title} lacks planned cells: {some((cell.id for cell in lacking), 8)}", fix
