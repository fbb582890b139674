"""Finds the packages of a fleet that need each other, and the order in which to build them."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.pipeline.fleet.members import Members
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.request import Request
from gpuwheel.sources.project import requirement_name
from gpuwheel.sources.requirements import build_requirements, run_requirements


class Needs:
    """Reads what each package requires, and keeps those requirements that the fleet builds."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._by_name = {package.name: package for package in members.fleet.packages}
        for package in members.fleet.packages:
            if not package.is_name_certain:
                with suppress(GpuwheelError, OSError):  # Its own share reports this.
                    self._by_name.setdefault(members.any_request(package).project.name, package)

    def to_build(self, package: Package) -> list[Package]:
        """Return the packages that are installed for a build of `package`."""
        request = self._members.any_request(package)
        requirements = _configured(request, "build_requires")
        if request.folder:
            requirements += build_requirements(request.folder)
        return self._with_their_requirements(requirements, package)

    def to_run(self, package: Package) -> list[Package]:
        """Return the packages that are installed for a test of `package`."""
        request = self._members.any_request(package)
        requirements = _run_requirements(request)
        for suite in request.settings.suites:
            requirements += [template.text for template in suite.requires]
        return self._with_their_requirements(requirements, package)

    def _with_their_requirements(self, requirements: Iterable[str], user: Package) -> list[Package]:
        found = {user.name: user}
        waiting = list(requirements)
        while waiting:
            text = waiting.pop(0)
            package = self._by_name.get(requirement_name(text) or "-")
            if package is None or package.name in found or "://" in text:
                continue
            found[package.name] = package
            try:
                waiting += _run_requirements(self._members.any_request(package))
            except GpuwheelError as error:
                raise GpuwheelError(f"it needs {package.name}: {error.message}") from None
        return list(found.values())[1:]


def _run_requirements(request: Request) -> list[str]:
    requirements = _configured(request, "requires")
    if request.folder:
        requirements += run_requirements(request.folder)
    return requirements


def _configured(request: Request, attribute: str) -> list[str]:
    """Return the requirements that the settings give to any cell."""
    settings = request.settings
    templates = list(getattr(settings, attribute))
    for override in settings.overrides:
        templates += override.layer.values.get(attribute, ())
    return [template.text for template in templates]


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
