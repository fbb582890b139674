"""Decides which files each target takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    destination: Destination
    artifacts: Sequence[Artifact]
    sdist_only: Sequence[Artifact] = ()  # the wheels of which the target wants just the sdist


def wrap(recorded_wheel: RecordedWheel, suites: Sequence[Suite], base: Path) -> Artifact:
    """The wheel, with what may truly be said of its tests."""
    passed: dict[str, bool] = {}
    gpus: dict[str, set[str]] = {}
    for suite, cell in recorded_wheel.demands(suites):
        definition = recorded_wheel.definition(suite, cell, base)
        passed[suite.name] = (
            passed.get(suite.name, True)
            and recorded_wheel.outcome(suite.name, definition, cell)[0] == "passed"
        )
        runs = (
            run
            for run in recorded_wheel.runs
            if (run.suite, run.definition, run.status) == (suite.name, definition, "passed")
        )
        gpus.setdefault(suite.name, set()).update(gpu for run in runs for gpu in run.gpus)
    names = (
        tuple(passed) if all(passed.values()) else ()
    )  # one pass must not hide a failure whose gate was skipped
    return Artifact(
        recorded_wheel.path,
        recorded_wheel.sha256,
        recorded_wheel,
        names,
        tuple(sorted({g for name in names for g in gpus[name]})),
    )


def project_version_of(artifact: Artifact) -> tuple[str, Version]:
    name = artifact.recorded_wheel.wheel.name
    return canonicalize_name(name.distribution), Version(name.version.public)


def assign(wheels: Sequence[Artifact], destinations: Sequence[Destination]) -> list[Assignment]:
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
        if not table.kind.takes_labels:
            # A labelled wheel with no twin stays in, for the gates to say why PyPI will not have it.
            bare = {_build_of(wheel) for wheel in selected if not _label(wheel)}
            taken = [each for each in selected if not (_label(each) and _build_of(each) in bare)]
        else:
            taken = [wheel for wheel in selected if not is_twin(wheel)]
        if table.takes_sdist:
            taken += _sdists(taken)
        assignments.append(Assignment(destination, taken))
    return assignments


def _label(artifact: Artifact) -> str | None:
    return artifact.recorded_wheel.wheel.name.version.local


def _build_of(artifact: Artifact) -> object:
    """Return what a wheel and its twin have in common."""
    return project_version_of(artifact), artifact.recorded_wheel.cell.id


def _sdists(wheels: Sequence[Artifact]) -> list[Artifact]:
    """Return the sdists that lie beside wheels of their version."""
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
