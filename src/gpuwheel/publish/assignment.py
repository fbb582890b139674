"""Decides which files each target takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.files import sha256_of
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.publish.artifact import Artifact
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import for_pypi


@dataclass(frozen=True)
class Assignment:
    """The files that one target takes."""

    destination: Destination
    artifacts: Sequence[Artifact]
    sdist_only: Sequence[Artifact] = ()  # The target wants only the sdist of these wheels.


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


def project_version_of(artifact: Artifact) -> tuple[str, Version]:
    """Return the project's normalised name, and its version without the label."""
    name = artifact.recorded_wheel.wheel.name
    return canonicalize_name(name.distribution), Version(name.version.public)


def assign(wheels: Sequence[Artifact], destinations: Sequence[Destination]) -> list[Assignment]:
    """Return what each target takes.

    A wheel for PyPI exists twice: with its label, and as a twin without one. A target that
    refuses labels takes the twin, and every other target takes the labelled wheel.
    """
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
        selected = [
            wheel for wheel in wheels if table.select.takes_wheel_of(wheel.recorded_wheel.cell)
        ]
        if not table.wheels:
            assignments.append(Assignment(destination, _sdists(selected), sdist_only=selected))
            continue
        if table.kind.takes_labels:
            taken = [wheel for wheel in selected if not is_twin(wheel)]
        else:
            taken = _preferring_twins(selected)
        if table.takes_sdist:
            taken += _sdists(taken)
        assignments.append(Assignment(destination, taken))
    return assignments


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
    found: dict[tuple[str, Version], Artifact] = {}
    for wheel in wheels:
        project_version = project_version_of(wheel)
        sdist = paths.get((wheel.path.parent, project_version))
        if sdist and project_version not in found:
            found[project_version] = Artifact(sdist, sha256_of(sdist), wheel.recorded_wheel)
    return list(found.values())
