"""Chooses the packages of an installed Python that a test links to, in place of a download."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python, Release
from gpuwheel.testing.errors import NotRun
from gpuwheel.testing.runners.base import Runner

# A package is described by its "name", "version" and "requires", as agent.py reports them.
_Package = Mapping[str, Any]


@dataclass(frozen=True)
class LinkSource:
    """A Python on the runner, with its installed packages by their canonical names."""

    python: Python
    executable: str
    markers: Mapping[str, str]
    packages: Mapping[str, _Package]

    @classmethod
    def of(cls, runner: Runner, python: str) -> Self:
        """Ask the runner's `python` what it has installed."""
        answer = runner.ask(python, "packages", {})
        packages = {}
        for package in answer["packages"]:
            packages[str(canonicalize_name(package["name"]))] = package
        version = Python.parse(answer["python"])
        return cls(version, answer["executable"], answer["markers"], packages)

    def require_match(self, cell: Cell) -> None:
        """Raise NotRun if this is another Python than the cell's, or has another torch."""
        if self.python != cell.python:
            raise NotRun(f"{self.executable} is Python {self.python}, not {cell.python}")
        torch = self.packages.get("torch")
        if torch and cell.torch and cell.torch.release.parts:
            series = Release(tuple(int(part) for part in torch["version"].split(".")[:2]))
            if series != cell.torch.release.series:
                raise NotRun(f"{self.executable} has torch {torch['version']}, not {cell.torch}")

    def packages_for(self, requirements: Iterable[Requirement], without: str) -> set[str]:
        """Return the installed packages that satisfy `requirements`, and all that these require.

        The names are spelled as the packages spell them. Versions are checked only for
        `requirements` themselves: among its own packages, the machine's choice stands.
        """
        pending: deque[tuple[Requirement, _Package]] = deque()
        for requirement in requirements:
            package = self._find(requirement, "", without)
            if package and requirement.specifier.contains(package["version"], prereleases=True):
                pending.append((requirement, package))

        seen: set[tuple[str, str]] = set()
        while pending:
            requirement, package = pending.popleft()
            for extra in ("", *requirement.extras):
                if (package["name"], extra) in seen:
                    continue
                seen.add((package["name"], extra))
                for dependency in _valid_requirements(package["requires"]):
                    installed = self._find(dependency, extra, without)
                    if installed:
                        pending.append((dependency, installed))
        return {name for name, _ in seen}

    def _find(self, requirement: Requirement, extra: str, without: str) -> _Package | None:
        """Return the installed package that a requirement names, if its marker applies."""
        marker = requirement.marker
        if marker and not marker.evaluate({**self.markers, "extra": extra}):
            return None
        name = canonicalize_name(requirement.name)
        if name == without:
            return None
        return self.packages.get(name)


def _valid_requirements(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        try:
            yield Requirement(text)
        except InvalidRequirement:
            continue
