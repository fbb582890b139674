"""The gates, which must all pass before the first upload. Each reports every problem it finds.

An `Assignment` is the files for one destination. A `Destination` pairs a [[publish]] table with the
`Target` that uploads to it.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.checks import destinations
from gpuwheel.checks.judge import GROUPS, how_to_waive
from gpuwheel.checks.rule import Finding
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.assignment import project_version_of
from gpuwheel.publish.combined_checks import outdated_builds
from gpuwheel.publish.completeness import find_gaps
from gpuwheel.publish.gate_input import GateInput, Problems
from gpuwheel.publish.pypi_torches import unserved_torches
from gpuwheel.publish.variant import other_cuda
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.wheels.sdist import NotAnSdist, find_mismatch

_LIMIT_RULES = {rule.name for rule in GROUPS[destinations]}


@dataclass(frozen=True)
class Refusal:
    """One reason why nothing is published."""

    gate: str  # This is one of GATES, or "target" for a problem that no flag can skip.
    message: str
    fix: str


def _as_problem(wheel: Artifact, finding: Finding) -> tuple[str, str]:
    fix = finding.fix
    if finding.rule not in _LIMIT_RULES:  # A waiver does not change what a server takes.
        fix += f"\n{how_to_waive([finding])}"
    return f"{wheel.name}: {finding.message} [{finding.rule}]", fix


def _rules(gate_input: GateInput) -> Problems:
    """Report each wheel that breaks a rule, and each file that is not what it seems to be."""
    for wheel, finding in gate_input.findings:
        if finding.rule not in _LIMIT_RULES:
            yield _as_problem(wheel, finding)
    for wheel in gate_input.wheels:
        if wheel.recorded_wheel.contents:
            yield from outdated_builds(wheel, gate_input.wheels_of(project_version_of(wheel)))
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


def _pypi_cuda(gate_input: GateInput) -> Problems:
    """Report each wheel for PyPI whose CUDA differs from that of PyPI's torch."""
    for assignment in gate_input.assignments:
        # Without a label such as +cu128, installers cannot choose a wheel by its CUDA.
        if assignment.destination.settings.kind.takes_labels:
            continue
        for artifact in assignment.artifacts:
            if artifact.is_wheel:
                yield from _misfits_for_pypi(artifact)


def _misfits_for_pypi(wheel: Artifact) -> Problems:
    contents = wheel.recorded_wheel.contents
    if contents:
        fix = "Add that CUDA to the matrix, since users will get that torch, and combine again."
        for torch in unserved_torches(contents.builds):
            yield f"{wheel.name} has no build for {torch}", fix
        return
    reason = other_cuda(wheel.recorded_wheel.cell)
    if reason:
        fix = (
            "Let the target select the CUDA of PyPI's torch, which is the one that users will get."
        )
        yield reason, fix


GATES: dict[str, Callable[[GateInput], Problems]] = {
    "rules": _rules,
    "limits": _limits,
    "tests": _tests,
    "complete": find_gaps,
    "pypi-cuda": _pypi_cuda,
}


def refusals(gate_input: GateInput, skipped: Collection[str]) -> list[Refusal]:
    """Run every gate that is not skipped, and return what they refuse, without repeats."""
    found = []
    for name, gate in GATES.items():
        if name not in skipped:
            found += [Refusal(name, message, fix) for message, fix in gate(gate_input)]
    return list(dict.fromkeys(found))
