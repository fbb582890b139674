"""What must hold before the first upload. Each gate reports all that it finds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.checks import destinations
from gpuwheel.checks.judge import GROUPS, judge
from gpuwheel.checks.rule import Finding, some
from gpuwheel.checks.wheel_under_check import Destination as Limits
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import Assignment, project_version_of
from gpuwheel.publish.missing import ProjectVersion, has_cell, has_sdist
from gpuwheel.publish.variant import other_cuda
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS
from gpuwheel.wheels.sdist import NotAnSdist, find_mismatch

_LIMITS = {rule.name for rule in GROUPS[destinations]}


@dataclass(frozen=True)
class Refusal:
    gate: str  # one of GATES, or "target" for what no flag can change
    message: str
    fix: str


@dataclass(frozen=True)
class GateInput:
    """All that the gates look at."""

    assignments: Sequence[Assignment]
    settings: Settings
    base: Path
    planned: Sequence[Cell]
    missing: bool  # a cell that a target has counts as present

    @cached_property
    def wheels(self) -> list[Artifact]:
        return list(
            {
                p.path: p
                for assignment in self.assignments
                for p in assignment.artifacts
                if p.is_wheel
            }.values()
        )

    @cached_property
    def findings(self) -> list[tuple[Artifact, Finding]]:
        limits: dict[Path, list[Limits]] = {wheel.path: [] for wheel in self.wheels}
        for assignment in self.assignments:
            table = assignment.destination.settings
            for artifact in assignment.artifacts:
                if table.limits and artifact.is_wheel:
                    limits[artifact.path].append(table.limits)
        return [
            (wheel, error)
            for wheel in self.wheels
            for error in self._errors(wheel.recorded_wheel, limits[wheel.path])
        ]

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
        return judge(WheelUnderCheck(recorded_wheel.wheel, expectations), settings.waive).errors


Faults = Iterator[tuple[str, str]]  # each a message and its fix


def _findings(gate_input: GateInput, *, of_limits: bool) -> Faults:
    for wheel, finding in gate_input.findings:
        if (finding.rule in _LIMITS) == of_limits:
            yield f"{wheel.name}: {finding.message} [{finding.rule}]", finding.fix


def _rules(gate_input: GateInput) -> Faults:
    yield from _findings(gate_input, of_limits=False)
    artifacts = (
        artifact for assignment in gate_input.assignments for artifact in assignment.artifacts
    )
    for sdist in (artifact for artifact in artifacts if not artifact.is_wheel):
        # Whether it takes a file that cannot be read here is for the server to say.
        with sdist.checked() as copy, suppress(NotAnSdist):
            mismatch = find_mismatch(copy, *project_version_of(sdist))
            if mismatch:
                yield f"{sdist.name}: {mismatch}", "Build the sdist again, and do not rename it."


def _tests(gate_input: GateInput) -> Faults:
    for wheel in gate_input.wheels:
        recorded_wheel = wheel.recorded_wheel
        for cell in recorded_wheel.stands_for():
            status, run = recorded_wheel.outcome(IMPORTS, "", cell)
            if run and status == "failed":
                yield f"{wheel.name} failed to import on {_environment(cell)}", run.message
        for suite, cell in recorded_wheel.demands(gate_input.settings.suites):
            definition = recorded_wheel.definition(suite, cell, gate_input.base)
            status, run = recorded_wheel.outcome(suite.name, definition, cell)
            what = f"the suite {suite.name} on {_environment(cell)}"
            if run and status == "failed":
                yield (
                    f"{wheel.name} failed {what}",
                    run.message or "Mend it, then build and test again.",
                )
            elif status != "passed":
                earlier = {run.definition for run in recorded_wheel.runs if run.suite == suite.name}
                why = (
                    "The suite has changed since it ran."
                    if earlier and definition not in earlier
                    else ""
                )
                fix = f"{why or (run.message if run else '')}\nRun `gpuwheel test`, and keep ledger/ beside the wheels."
                yield f"{wheel.name} has not passed {what}", fix.strip()


def _environment(cell: Cell) -> str:
    return f"Python {cell.python}" + (f" with torch {cell.torch}" if cell.torch else "")


def _complete(gate_input: GateInput) -> Faults:
    """Each version by itself, so that a wheel left from the last one fills no gap in this one."""
    samples = {project_version_of(wheel): wheel.recorded_wheel for wheel in gate_input.wheels}
    for assignment in gate_input.assignments:
        if not assignment.destination.settings.wheels:
            yield from _lacking_sdists(gate_input, assignment)
            continue
        select = assignment.destination.settings.select
        wanted = [cell for cell in gate_input.planned if select.takes_wheel_of(cell)]
        artifacts = defaultdict(list)
        for artifact in assignment.artifacts:
            artifacts[project_version_of(artifact)].append(artifact)
        for (project, version), sample in samples.items():
            project_version = ProjectVersion(
                project, version, sample.build.commit if sample.build else None
            )
            own = Assignment(assignment.destination, artifacts[project, version])
            yield from _gaps(gate_input, own, project_version, wanted)


def _lacking_sdists(gate_input: GateInput, assignment: Assignment) -> Faults:
    """Report each version whose sdist is not at hand for a target that takes nothing else."""
    destination, offered = (
        assignment.destination,
        set(map(project_version_of, assignment.artifacts)),
    )
    cells = {
        project_version_of(wheel): wheel.recorded_wheel.cell for wheel in assignment.sdist_only
    }
    for (project, version), cell in cells.items():
        if (project, version) in offered:
            continue
        if gate_input.missing and has_sdist(
            destination, cell, ProjectVersion(project, version, None)
        ):
            continue
        message = f"{project} {version} for {destination.target.title} lacks its sdist"
        yield message, "Put it beside the wheels, as `build` does."


def _gaps(
    gate_input: GateInput,
    assignment: Assignment,
    project_version: ProjectVersion,
    wanted: Sequence[Cell],
) -> Faults:
    """Report what `shipment`, which holds the files of one version, lacks."""
    destination, artifacts = assignment.destination, assignment.artifacts
    offered = {cell.id for artifact in artifacts for cell in artifact.recorded_wheel.stands_for()}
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
    needs_sdist = destination.settings.takes_sdist
    if needs_sdist and artifacts and all(artifact.is_wheel for artifact in artifacts):
        fix = "Put it beside the wheels, as `build` does, or set `sdist = false`."
        yield f"{title} lacks its sdist", fix


def _pypi_cuda(gate_input: GateInput) -> Faults:
    for assignment in gate_input.assignments:
        for artifact in (
            assignment.artifacts if not assignment.destination.settings.kind.takes_labels else ()
        ):
            if artifact.is_wheel and (reason := other_cuda(artifact.recorded_wheel.cell)):
                yield (
                    reason,
                    "Let the target select the CUDA of PyPI's torch, which is the one that users will get.",
                )


GATES: dict[str, Callable[[GateInput], Faults]] = {
    "rules": _rules,
    "limits": lambda gate_input: _findings(gate_input, of_limits=True),
    "tests": _tests,
    "complete": _complete,
    "pypi-cuda": _pypi_cuda,
}


def refusals(gate_input: GateInput, skipped: Collection[str]) -> list[Refusal]:
    found = (
        Refusal(name, *fault)
        for name, gate in GATES.items()
        if name not in skipped
        for fault in gate(gate_input)
    )
    return list(dict.fromkeys(found))
