"""Decides which files each target takes."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.files import sha256_of
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.combined_plan import Combination, combinations_of
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import TargetSettings, for_pypi

NameAndVersion = tuple[str, Version]  # The name is normalised, and the version has no label.


@dataclass(frozen=True)
class Assignment:
    """The files that one target takes."""

    destination: Destination
    artifacts: Sequence[Artifact]
    sdist_only: Sequence[Artifact] = ()  # The target wants only the sdist of these wheels.
    combined: Collection[NameAndVersion] = ()  # The target wants the combined wheels of these.


def as_artifact(recorded_wheel: RecordedWheel, suites: Sequence[Suite], base: Path) -> Artifact:
    """Return the wheel as an artifact, with the suites that it passed and the GPUs they used."""
    passed = []
    gpus: set[str] = set()
    has_passed_all = True
    for suite, cell in recorded_wheel.required_runs(suites):
        definition = recorded_wheel.definition(suite, cell, base)
        status, _ = recorded_wheel.outcome(suite.name, definition, cell)
        if status != "passed":
            has_passed_all = False
        elif suite.name not in passed:
            passed.append(suite.name)
        for run in recorded_wheel.runs:
            if (run.suite, run.definition, run.status) == (suite.name, definition, "passed"):
                gpus.update(run.gpus)
    untested = Artifact(recorded_wheel.path, recorded_wheel.sha256, recorded_wheel)
    if not has_passed_all:  # One suite's pass must not hide a failure whose gate was skipped.
        return untested
    return replace(untested, suites=tuple(passed), tested_on=tuple(sorted(gpus)))


def project_version_of(artifact: Artifact) -> NameAndVersion:
    """Return the project's normalised name, and its version without the label."""
    name = artifact.recorded_wheel.wheel.name
    return canonicalize_name(name.distribution), Version(name.version.public)


def assign(
    wheels: Sequence[Artifact], destinations: Sequence[Destination], *, combine: bool
) -> list[Assignment]:
    """Return what each target takes.

    A wheel for PyPI exists twice: with its label, and as a twin without one. A target that
    refuses labels takes the twin, and every other target takes the labelled wheel.

    Combined wheels go beside the labelled ones, or take the place of the twins. `combine` is the
    setting, with which the targets expect them.
    """
    combined = [wheel for wheel in wheels if wheel.recorded_wheel.contents]
    plain = [wheel for wheel in wheels if not wheel.recorded_wheel.contents]
    expected = set()
    for wheel in wheels:
        if combine and wheel.recorded_wheel.cell.torch:
            expected.add(project_version_of(wheel))
    tables = [destination.settings for destination in destinations]
    labelled = {_build_of(wheel) for wheel in wheels if _label(wheel)}

    def is_twin(wheel: Artifact) -> bool:
        if wheel.recorded_wheel.build:
            return wheel.recorded_wheel.build.twin
        is_for_pypi = for_pypi(wheel.recorded_wheel.cell, tables) is not None
        return is_for_pypi and not _label(wheel) and _build_of(wheel) in labelled

    assignments = []
    for destination in destinations:
        table = destination.settings
        if not table.wheels:
            selected = _selected_by(table, wheels)
            assignments.append(Assignment(destination, _sdists(selected), sdist_only=selected))
            continue
        selected = _selected_by(table, plain)
        wanted = set(expected)
        if table.kind.takes_labels:
            taken = [wheel for wheel in selected if not is_twin(wheel)]
        else:
            wanted |= _replacing_twins(table, combined, selected, expected)
            taken = _preferring_twins(
                [wheel for wheel in selected if project_version_of(wheel) not in wanted]
            )
        for wheel in combined:
            if not wheel.recorded_wheel.unselected_builds and _takes_combined(table, wheel):
                taken.append(wheel)
                wanted.add(project_version_of(wheel))
        if table.takes_sdist:
            taken += _sdists(taken)
        assignments.append(Assignment(destination, taken, combined=wanted))
    return assignments


def _selected_by(table: TargetSettings, wheels: Sequence[Artifact]) -> list[Artifact]:
    selects = table.select.takes_wheel_of
    return [wheel for wheel in wheels if any(map(selects, wheel.recorded_wheel.cells))]


def _combinations(combined: Artifact) -> list[Combination]:
    """Return the builds of a combined wheel for each Python that it installs on."""
    recorded_wheel = combined.recorded_wheel
    combinations = combinations_of(recorded_wheel.cells)
    return [each for each in combinations if recorded_wheel.wheel.name.installs_on(each.python)]


def _takes_combined(table: TargetSettings, combined: Artifact) -> bool:
    return any(combination.is_taken_by(table) for combination in _combinations(combined))


def _replacing_twins(
    table: TargetSettings,
    combined: Sequence[Artifact],
    selected: Sequence[Artifact],
    expected: Collection[NameAndVersion],
) -> set[NameAndVersion]:
    """Return the releases whose combined wheels a target like PyPI takes in place of twins.

    Without `combine`, a target that selects one variant still takes its twin, if that is there.
    """
    with_twins = {project_version_of(wheel) for wheel in selected if not _label(wheel)}
    releases = set()
    for wheel in combined:
        release = project_version_of(wheel)
        if release in expected or release not in with_twins:
            for combination in _combinations(wheel):
                combination.require_all_or_none(table)
        if _takes_combined(table, wheel):
            releases.add(release)
    return releases


def _preferring_twins(wheels: Sequence[Artifact]) -> list[Artifact]:
    """Drop each labelled wheel that has a twin.

    A labelled wheel with no twin stays, so that the gates can say why PyPI will refuse it.
    """
    unlabelled = {_build_of(wheel) for wheel in wheels if not _label(wheel)}
    return [wheel for wheel in wheels if not _label(wheel) or _build_of(wheel) not in unlabelled]


def _label(artifact: Artifact) -> str | None:
    return artifact.recorded_wheel.wheel.name.version.local


def _build_of(artifact: Artifact) -> object:
    """Return what a wheel and its twin have in common."""
    return project_version_of(artifact), artifact.recorded_wheel.cell.id


def _sdists(wheels: Sequence[Artifact]) -> list[Artifact]:
    """Return one sdist for each version, if there is one in the folder of its wheels."""
    paths: dict[object, Path] = {}
    for folder in {wheel.path.parent for wheel in wheels}:
        for path in sorted(folder.glob("*.tar.gz")):
            with suppress(ValueError):
                paths[folder, parse_sdist_filename(path.name)] = path
    found: dict[NameAndVersion, Artifact] = {}
    for wheel in wheels:
        project_version = project_version_of(wheel)
        sdist = paths.get((wheel.path.parent, project_version))
        if sdist and project_version not in found:
            found[project_version] = Artifact(sdist, sha256_of(sdist), wheel.recorded_wheel)
    return list(found.values())
