"""Decides which files each target takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.files import sha256_of
from gpuwheel.ledger.dossier import Dossier
from gpuwheel.publish.missing import is_sdist_of
from gpuwheel.publish.parcel import Parcel
from gpuwheel.publish.targets import Destination
from gpuwheel.settings.suites import Suite


@dataclass(frozen=True)
class Shipment:
    destination: Destination
    parcels: Sequence[Parcel]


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
    shipments = []
    for destination in destinations:
        table = destination.settings
        selected = [parcel for parcel in wheels if table.select.matches(parcel.dossier.cell)]
        if table.to == "pypi":
            # A labelled wheel with no twin stays in, for the gates to say why PyPI will not have it.
            bare = {(edition_of(p), p.dossier.cell.id) for p in selected if not _label(p)}
            taken = [p for p in selected if not _label(p) or (edition_of(p), p.dossier.cell.id) not in bare]
            taken += _sdists(taken) if table.sdist else []
        else:
            taken = [parcel for parcel in selected if not (parcel.dossier.build and parcel.dossier.build.twin)]
        shipments.append(Shipment(destination, taken))
    return shipments


def _label(parcel: Parcel) -> str | None:
    return parcel.dossier.wheel.name.version.local


def _sdists(wheels: Sequence[Parcel]) -> list[Parcel]:
    """Those that lie beside wheels of their version."""
    found: dict[tuple[str, Version], Parcel] = {}
    for wheel in wheels:
        for path in () if edition_of(wheel) in found else sorted(wheel.path.parent.glob("*.tar.gz")):
            if is_sdist_of(path.name, *edition_of(wheel)):
                found[edition_of(wheel)] = Parcel(path, sha256_of(path), wheel.dossier)
    return list(found.values())
