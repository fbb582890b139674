"""Knows an environment's packages, and which of them require which."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import UsageError
from gpuwheel.doctor.combination import Combination, is_combined, read_combination
from gpuwheel.doctor.trace import real_place
from gpuwheel.wheels.installed import InstalledPackage


@dataclass(frozen=True)
class Inventory:
    """The packages of one environment, by their normalised names."""

    environment: Environment
    packages: Mapping[str, InstalledPackage]

    @cached_property
    def combinations(self) -> dict[str, Combination]:
        """The combined wheels among the packages, as far as their lists of builds can be read."""
        found = {}
        for name, package in self.packages.items():
            if is_combined(package):
                with suppress(UsageError):  # The report on that package says why.
                    found[name] = read_combination(package, self.environment)
        return found

    def requirements_of(
        self, package: InstalledPackage, extras: Collection[str] = ()
    ) -> list[Requirement]:
        """Return what an installer would take from an index for it here, without the markers."""
        here = {
            "python_version": str(self.environment.python.release),
            "python_full_version": self.environment.python_version,
        }
        taken = []
        for text in package.distribution.requires or ():
            with suppress(ValueError):  # It is malformed, or its marker cannot be evaluated.
                requirement = Requirement(text)
                marker = requirement.marker
                requirement.marker = None
                applies = marker is None or any(
                    marker.evaluate(here | {"extra": extra}) for extra in ("", *extras)
                )
                if applies and not requirement.url:
                    taken.append(requirement)
        return taken

    @cached_property
    def _requirements(self) -> dict[str, list[Requirement]]:
        """Each package's requirements, with the extras that its build or others ask for."""
        requirements = {}
        extras: dict[str, set[str]] = defaultdict(set)
        for name, combination in self.combinations.items():
            if combination.build and combination.build.extra:
                extras[name].add(combination.build.extra)
        for name, package in self.packages.items():
            requirements[name] = self.requirements_of(package)
            for requirement in requirements[name]:
                extras[canonicalize_name(requirement.name)] |= requirement.extras
        for name, package in self.packages.items():
            if extras[name]:
                requirements[name] = self.requirements_of(package, extras[name])
        return requirements

    def requirers(self, name: str) -> dict[str, SpecifierSet]:
        """Return the other packages that require this one, with the versions that they allow."""
        found = {}
        for requirer, requirements in sorted(self._requirements.items()):
            for requirement in requirements:
                if canonicalize_name(requirement.name) == name != requirer:
                    found[requirer] = requirement.specifier
        return found

    def needed_by(self, name: str) -> set[str]:
        """Return this name, and those of all that the package requires, however indirectly."""
        needed = set()
        waiting = [name]
        while waiting:
            current = waiting.pop()
            if current not in needed:
                needed.add(current)
                for requirement in self._requirements.get(current, ()):
                    waiting.append(canonicalize_name(requirement.name))
        return needed

    def absent_requirements(self, name: str) -> list[Requirement]:
        """Return what the package requires, however indirectly, and is not installed."""
        absent = []
        for needed in sorted(self.needed_by(name)):
            for requirement in self._requirements.get(needed, ()):
                if canonicalize_name(requirement.name) not in self.packages:
                    absent.append(requirement)
        return list(dict.fromkeys(absent))

    def owner_of(self, file: str) -> InstalledPackage | None:
        """Return a package whose RECORD lists this file."""
        path = real_place(file)
        for package in self.packages.values():
            site = package.site.resolve()
            if path.is_relative_to(site):
                name = path.relative_to(site).as_posix()
                if any(entry.name == name for entry in package.record):
                    return package
        return None
