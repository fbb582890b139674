"""Decides which files each target takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core.files import sha256_of
from gpuwheel.ledger.recorded_wheel import Dossier
from gpuwheel.publish.artifact import Parcel
from gpuwheel.publish.targets.destination import Destination
from gpuwheel.settings.suites import Suite
from gpuwheel.settings.targets import for_pypi


@dataclass(frozen=True)
class Shipment:
    destination: Destination
    parcels: Sequence[Parcel]
    sdist_only: Sequence[Parcel] = ()  # the wheels of which the target wants just the sdist


def wrap(dossier: Dossier, suites: Sequence[Suite], base: Path) -> Parcel:
    """The wheel, with what may truly be said of its tests."""
    passed: dict[str, bool] = {}
    gpus: dict[str, set[str]] = {}
    for suite, cell in dossier.demands(suites):
        definition = dossier.definition(suite, cell, base)
        passed[suite.name] = (
            passed.get(suite.name, True) and dossier.outcome(suite.name, definition, cell)[0] == "passed"
        )
        runs = (
            run for run in dossier.runs if (run.suite, run.definition, run.status) == (suite.name, definition, "passed")
        )
        gpus.setdefault(suite.name, set()).update(gpu for run in runs for gpu in run.gpus)
    names = tuple(passed) if all(passed.values()) else ()  # one pass must not hide a failure whose gate was skipped
    return Parcel(
        dossier.path, dossier.sha256, dossier, names, tuple(sorted({g for name in names for g in gpus[name]}))
    )


def edition_of(parcel: Parcel) -> tuple[str, Version]:
    name = parcel.dossier.wheel.name
    return canonicalize_name(name.distribution), Version(name.version.public)


def assign(wheels: Sequence[Parcel], destinations: Sequence[Destination]) -> list[Shipment]:
    tables = [destination.settings for destination in destinations]
    labelled = {_build_of(wheel) for wheel in wheels if _label(wheel)}

    def is_twin(wheel: Parcel) -> bool:
        if wheel.dossier.build:
            return wheel.dossier.build.twin
        is_for_pypi = for_pypi(wheel.dossier.cell, tables) is not None
        return is_for_pypi and not _label(wheel) and _build_of(wheel) in labelled

    shipments = []
    for destination in destinations:
        table = destination.settings
        selected = [wheel for wheel in wheels if table.select.takes_wheel_of(wheel.dossier.cell)]
        if not table.wheels:
            shipments.append(Shipment(destination, _sdists(selected), sdist_only=selected))
            continue
        if table.to == "pypi":
            # A labelled wheel with no twin stays in, for the gates to say why PyPI will not have it.
            bare = {_build_of(wheel) for wheel in selected if not _label(wheel)}
            taken = [each for each in selected if not (_label(each) and _build_of(each) in bare)]
            taken += _sdists(taken) if table.sdist else []
        else:
            taken = [wheel for wheel in selected if not is_twin(wheel)]
        shipments.append(Shipment(destination, taken))
    return shipments


def _label(parcel: Parcel) -> str | None:
    return parcel.dossier.wheel.name.version.local


def _build_of(parcel: Parcel) -> object:
    """Return what a wheel and its twin have in common."""
    return edition_of(parcel), parcel.dossier.cell.id


def _sdists(wheels: Sequence[Parcel]) -> list[Parcel]:
    """Return the sdists that lie beside wheels of their version."""
    paths: dict[object, Path] = {}
    for folder in {wheel.path.parent for wheel in wheels}:
        for path in sorted(folder.glob("*.tar.gz")):
            with suppress(ValueError):
                paths[folder, parse_sdist_filename(path.name)] = path
    found: dict[tuple[str, Version], Parcel] = {}
    for wheel in wheels:
        edition = edition_of(wheel)
        sdist = paths.get((wheel.path.parent, edition))
        if sdist and edition not in found:
            found[edition] = Parcel(sdist, sha256_of(sdist), wheel.dossier)
    return list(found.values())
