"""Applies the records of --locked to the packages of a fleet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core.errors import UsageError
from gpuwheel.ledger.builds import BuildRecord, had_no_recipe, read_records
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.wheels.archive import WheelName

Records = Mapping[str, Mapping[str, BuildRecord]]  # These are by package, and then by cell id.


def lock_fleet(fleet: Fleet, paths: Sequence[Path]) -> tuple[Fleet, Records]:
    """Return the fleet at the recorded versions, and the last record of each package's cells."""
    by_package = defaultdict(list)
    for record in read_records(paths):
        by_package[record.project].append(record)
    packages, records = [], {}
    for package in fleet.packages:
        locked, own = _at_recorded_version(package, by_package.get(package.name, []))
        if own:
            records[package.name] = {record.cell["id"]: record for record in own}
            locked = replace(locked, takes_recipe=not had_no_recipe(records[package.name]))
        packages.append(locked)
    if not records:
        message = "no record is of a package of this run, at a version that it allows (--locked)"
        raise UsageError(message, f"The records are of {', '.join(sorted(by_package))}.")
    return replace(fleet, packages=packages), records


def _at_recorded_version(
    package: Package, records: Sequence[BuildRecord]
) -> tuple[Package, Sequence[BuildRecord]]:
    """Pin a requirement to the version that was last built, and keep only that version's records.

    The package index may have a newer release by now.
    """
    location = package.location
    if not isinstance(location, Requirement):
        return package, records
    allowed = [each for each in records if location.specifier.contains(_version(each), True)]
    if not allowed:
        return package, []
    version = _version(allowed[-1])
    pinned = f"{location.name}=={version}"
    own = [record for record in allowed if _version(record) == version]
    return replace(package, source=pinned, location=Requirement(pinned)), own


def _version(record: BuildRecord) -> str:
    return WheelName.parse(record.wheel).version.public
