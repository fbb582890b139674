"""The gates, which must all pass before the first upload. Each reports every problem it finds.

An `Assignment` is the files for one destination. A `Destination` pairs a [[publish]] table with the
`Target` that uploads to it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.checks import destinations
from gpuwheel.checks.judge import GROUPS, how_to_waive, judge
from gpuwheel.checks.rule import Finding, some
from gpuwheel.checks.wheel_under_check import Destination as Limits
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import Assignment, project_version_of
from gpuwheel.publish.missing import ProjectVersion, cells_for_project, has_cell, has_sdist
from gpuwheel.publish.variant import other_cuda
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.wheels.sdist import NotAnSdist, find_mismatch

_LIMIT_RULES = {rule.name for rule in GROUPS[destinations]}

Problems = Iterator[tuple[str, str]]  # Each is a message and its fix.


@dataclass(frozen=True)
class Refusal:
    """One reason why nothing is published."""

    gate: str  # This is one of GATES, or "target" for a problem that no flag can skip.
    message: str
    fix: str


@dataclass(frozen=True)
class GateInput:
    """All that the gates look at."""

    assignments: Sequence[Assignment]
    settings: Settings
    base: Path
    planned: Sequence[Cell]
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
        waive = recorded_wheel.waivers(settings)
        return judge(WheelUnderCheck(recorded_wheel.wheel, expectations), waive).errors


def _as_problem(wheel: Artifact, finding: Finding) -> tuple[str, str]:
    fix = finding.fix
    if finding.rule not in _LIMIT_RULES:  # A waiver does not change what a server takes.
        fix += f"\n{how_to_waive([finding])}"
    return f"{wheel.name}: {finding.message} [{finding.rule}]", fix


def _rules(gate_input: GateInput) -> Problems:
    """Report each wheel that breaks a rule, and each sdist that does not match its name."""
    for wheel, finding in gate_input.findings:
        if finding.rule not in _LIMIT_RULES:
            yield _as_problem(wheel, finding)
    for assignment in gate_input.assignments:
        for artifact in assignment.artifacts:
            if not artifact.is_wheel:
                yield from _check_sdist(artifact)


def _check_sdist(sdist: Artifact) -> Problems:
    # If the file cannot be read as an sdist here, the server decides whether to take it.
    with sdist.checked() as copy, suppress(NotAnSdist):
        mismatch = find_mismatch(copy, *project_version_of(sdist))
        if mismatch:
            yield f"{sdist.name}: {mismatch}", "Build the sdist again, and do not rename it."


def _limits(gate_input: GateInput) -> Problems:
    """Report each wheel that PyPI or GitHub would refuse."""
    for wheel, finding in gate_input.findings:
        if finding.rule in _LIMIT_RULES:
            yield _as_problem(wheel, finding)


def _tests(gate_input: GateInput) -> Problems:
    """Report each wheel that failed to import, or has not passed a suite that selects it.

    A combined wheel is published whole, so each of its builds must pass, selected or not.
    """
    suites = gate_input.settings.suites
    for wheel in gate_input.wheels:
        recorded_wheel = wheel.recorded_wheel
        without_suite = recorded_wheel.cells_without_suite(suites)
        for cell in recorded_wheel.stands_for():
            needs_import = gate_input.needs_imports and cell in without_suite
            environment = _environment(recorded_wheel, cell)
            status, run = recorded_wheel.outcome(IMPORTS, "", cell)
            if run and status == "failed":
                yield f"{wheel.name} failed to import on {environment}", run.message
            elif needs_import and status != "passed" and not compat.is_for_vendor_torch(cell):
                yield f"{wheel.name} was not imported on {environment}", "Run `gpuwheel test`."
        for suite, cell in recorded_wheel.required_runs(suites):
            yield from _check_suite(wheel, suite, cell, gate_input.base)


def _check_suite(wheel: Artifact, suite: Suite, cell: Cell, base: Path) -> Problems:
    recorded_wheel = wheel.recorded_wheel
    definition = recorded_wheel.definition(suite, cell, base)
    status, run = recorded_wheel.outcome(suite.name, definition, cell)
    if status == "passed":
        return
    what = f"the suite {suite.name} on {_environment(recorded_wheel, cell)}"
    reason = run.message if run else ""
    if status == "failed":
        yield f"{wheel.name} failed {what}", reason or "Fix it, then build and test again."
        return
    same = suite.name, recorded_wheel.build_name(cell)
    tested = {each.definition for each in recorded_wheel.runs if (each.suite, each.build) == same}
    if tested and definition not in tested:
        reason = "The suite has changed since it ran."
    fix = f"{reason}\nRun `gpuwheel test`, and keep ledger/ beside the wheels."
    yield f"{wheel.name} has not passed {what}", fix.strip()


def _environment(recorded_wheel: RecordedWheel, cell: Cell) -> str:
    text = f"Python {cell.python}"
    if cell.torch:
        text += f" with torch {cell.torch}"
    build = recorded_wheel.build_name(cell)
    if build:
        text += f" (build {build})"
    return text


def _complete(gate_input: GateInput) -> Problems:
    """Report the planned cells and the sdists that each target would be left without.

    Each version is checked by itself, so that a leftover wheel fills no gap in a newer version.
    """
    commits = {}
    for wheel in gate_input.wheels:
        build = wheel.recorded_wheel.build
        commits[project_version_of(wheel)] = build.commit if build else None
    for assignment in gate_input.assignments:
        table = assignment.destination.settings
        if not table.wheels:
            yield from _lacking_sdists(gate_input, assignment)
            continue
        wanted = [cell for cell in gate_input.planned if table.select.takes_wheel_of(cell)]
        artifacts = defaultdict(list)
        for artifact in assignment.artifacts:
            artifacts[project_version_of(artifact)].append(artifact)
        for (project, version), commit in commits.items():
            of_version = Assignment(assignment.destination, artifacts[project, version])
            project_version = ProjectVersion(project, version, commit)
            yield from _gaps(gate_input, of_version, project_version, wanted)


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
        message = f"{project} {version} for {destination.target.title} lacks its sdist"
        yield message, "Put it beside the wheels, as `build` does."


def _gaps(
    gate_input: GateInput,
    assignment: Assignment,
    project_version: ProjectVersion,
    wanted: Sequence[Cell],
) -> Problems:
    """Report what `assignment`, which holds the files of one version, lacks."""
    destination, artifacts = assignment.destination, assignment.artifacts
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
    title = f"{project_version.project} {project_version.version} for {destination.target.title}"
    if lacking:
        yield f"{title} lacks planned cells: {some((cell.id for cell in lacking), 8)}", fix
    has_only_wheels = all(artifact.is_wheel for artifact in artifacts)
    if destination.settings.takes_sdist and artifacts and has_only_wheels:
        fix = "Put it beside the wheels, as `build` does, or set `sdist = false`."
        yield f"{title} lacks its sdist", fix


def _pypi_cuda(gate_input: GateInput) -> Problems:
    """Report each wheel for PyPI whose CUDA differs from that of PyPI's torch."""
    fix = "Let the target select the CUDA of PyPI's torch, which is the one that users will get."
    for assignment in gate_input.assignments:
        # Without a label such as +cu128, installers cannot choose a wheel by its CUDA.
        if assignment.destination.settings.kind.takes_labels:
            continue
        for artifact in assignment.artifacts:
            reason = other_cuda(artifact.recorded_wheel.cell)
            if artifact.is_wheel and reason:
                yield reason, fix


GATES: dict[str, Callable[[GateInput], Problems]] = {
    "rules": _rules,
    "limits": _limits,
    "tests": _tests,
    "complete": _complete,
    "pypi-cuda": _pypi_cuda,
}


def refusals(gate_input: GateInput, skipped: Collection[str]) -> list[Refusal]:
    """Run every gate that is not skipped, and return what they refuse, without repeats."""
    found = []
    for name, gate in GATES.items():
        if name not in skipped:
            found += [Refusal(name, message, fix) for message, fix in gate(gate_input)]
    return list(dict.fromkeys(found))
