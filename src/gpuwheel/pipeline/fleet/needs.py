"""Finds the packages of a fleet that need each other, and the order in which to build them."""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.matrix.fleet import fitting_cell, holds_for
from gpuwheel.matrix.plan import whole_matrix
from gpuwheel.pipeline.fleet.members import Members
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.request import Request
from gpuwheel.settings.model import Settings
from gpuwheel.sources.project import requirement_name
from gpuwheel.sources.requirements import build_requirements, run_requirements


class Needs:
    """Reads what each package requires, and keeps those requirements that the fleet builds."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._build_requirements = cache(build_requirements)
        self._run_requirements = cache(run_requirements)
        self._matrices: dict[str, Sequence[Cell]] = {}
        # Several packages may be versions of one project.
        self._by_project: dict[str, list[Package]] = defaultdict(list)
        for package in members.fleet.packages:
            names = {package.name, package.numbered_after}
            if not package.is_name_certain:
                with suppress(GpuwheelError, OSError):  # Its own share reports this.
                    names.add(members.any_request(package).project.name)
            for name in filter(None, names):
                self._by_project[name].append(package)

    def to_build(self, package: Package, cell: Cell) -> list[Package]:
        """Return the packages that are installed for a build of this cell of `package`."""
        request = self._members.any_request(package)
        requirements = [each.text for each in request.settings.for_cell(cell).build_requires]
        if request.folder:
            requirements += self._build_requirements(request.folder)
        return self._with_their_requirements(requirements, package, cell)

    def to_run(self, package: Package, cell: Cell) -> list[Package]:
        """Return the packages that are installed for a test of this cell of `package`."""
        request = self._members.any_request(package)
        requirements = self._installed_with(request, cell)
        for suite in request.settings.suites:
            requirements += [template.text for template in suite.requires]
        return self._with_their_requirements(requirements, package, cell)

    def cell_beside(self, package: Package, cell: Cell) -> Cell | None:
        """Return the cell of `package` whose wheel fits beside that of another package's `cell`."""
        if package.name not in self._matrices:
            request = self._members.any_request(package)
            whole = whole_matrix(request.settings, request.project)
            self._matrices[package.name] = [*request.plan.cells, *whole]
        return fitting_cell(self._matrices[package.name], cell)

    def _installed_with(self, request: Request, cell: Cell) -> list[str]:
        requirements = [each.text for each in request.settings.for_cell(cell).requires]
        if request.folder:
            requirements += self._run_requirements(request.folder)
        return requirements

    def _with_their_requirements(
        self, requirements: Iterable[str], user: Package, cell: Cell
    ) -> list[Package]:
        settings = self._members.any_request(user).settings
        found = {name: user for name, own in self._by_project.items() if user in own}
        waiting = list(requirements)
        while waiting:
            text = waiting.pop(0)
            project = requirement_name(text)
            if project not in self._by_project or project in found or "://" in text:
                continue
            try:
                package = self._meeting(_parse(text), cell, settings)
            except GpuwheelError as error:
                raise GpuwheelError(f"it needs {project}: {error.message}") from None
            if package:
                found[project] = package
                waiting += self._installed_with(self._members.any_request(package), cell)
        return [package for package in found.values() if package != user]

    def _meeting(self, wanted: Requirement, cell: Cell, settings: Settings) -> Package | None:
        """Return the package that meets a requirement of this cell, unless markers rule it out."""
        if wanted.marker and not holds_for(wanted.marker, cell, settings):
            return None
        fitting, other_versions = [], []
        for package in self._by_project[requirement_name(wanted.name)]:
            if package.marker and not holds_for(package.marker, cell, settings):
                continue
            version = self._members.any_request(package).project.version
            if version and not wanted.specifier.contains(version, prereleases=True):
                other_versions.append(version)
            else:
                fitting.append(package)
        if other_versions and not fitting:
            versions = " and ".join(other_versions)
            raise GpuwheelError(f"the fleet has {versions}, and not {wanted.specifier}")
        for package in fitting:
            if self.cell_beside(package, cell):
                return package
        return fitting[0] if fitting else None


def _parse(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:  # It has a field such as {version}, which only a build fills in.
        return Requirement(requirement_name(text))


def in_stages(needs: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Group the names so that each needs only those of earlier groups."""
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        first, *others = reversed(error.args[1])
        raise UsageError(
            f"the packages need each other to build: {first} needs {', which needs '.join(others)}",
            "Build one of them in a run of its own, which takes the other from the package index.",
        ) from None
    stages = []
    while sorter.is_active():
        ready = sorter.get_ready()
        stages.append([name for name in needs if name in ready])
        sorter.done(*ready)
    return stages
