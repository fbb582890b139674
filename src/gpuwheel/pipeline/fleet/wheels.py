"""Sorts the wheels of a folder among the packages of a fleet."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.core import units
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels
from gpuwheel.pipeline.fleet.packages import Fleet, Package


class FleetWheels:
    """The wheels of each package. One that cannot be read fails only its own package."""

    def __init__(self, fleet: Fleet, paths: Sequence[Path], emit: Emit) -> None:
        by_distribution = defaultdict(list)
        for path in paths:
            by_distribution[canonicalize_name(path.name.partition("-")[0])].append(path)
        self._wheels: dict[str, list[RecordedWheel]] = defaultdict(list)
        self._errors: dict[str, GpuwheelError] = {}
        names = {package.name for package in fleet.packages}
        for distribution, own in by_distribution.items():
            try:
                for wheel in open_recorded_wheels(own, fleet.settings):
                    self._wheels[wheel.project].append(wheel)
            except GpuwheelError as error:
                if distribution not in names:
                    raise
                self._errors[distribution] = error

        if names.isdisjoint([*self._wheels, *self._errors]):
            fix = f"The wheels are of {', '.join(sorted(self._wheels))}."
            raise UsageError("no wheel is of a package of this run", fix)
        for name in sorted(self._wheels.keys() - names):
            count = units.count(len(self._wheels[name]), "wheel")
            emit(Notice(f"leaving out {count} of {name}, which is no package of this run"))

    def of(self, package: Package) -> list[RecordedWheel]:
        """Return the package's wheels, or raise the error that reading them gave."""
        if package.name in self._errors:
            raise self._errors[package.name]
        return self._wheels[package.name]
