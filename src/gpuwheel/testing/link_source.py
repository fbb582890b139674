"""Chooses which packages of a machine's own Python an environment links to, where nothing can be downloaded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.cell import Cell
from gpuwheel.core.versions import Python, Release
from gpuwheel.testing.runner import NotRun, Runner


@dataclass(frozen=True)
class LinkSource:
    python: Python
    executable: str
    markers: Mapping[str, str]
    packages: Mapping[str, Any]

    @classmethod
    def of(cls, runner: Runner, python: str) -> Self:
        answer = runner.ask(python, "packages", {})
        packages = {
            str(canonicalize_name(package["name"])): package for package in answer["packages"]
        }
        return cls(
            Python.parse(answer["python"]), answer["executable"], answer["markers"], packages
        )

    def require_fit(self, cell: Cell) -> None:
        if self.python != cell.python:
            raise NotRun(f"{self.executable} is Python {self.python}, not {cell.python}")
        if cell.torch and cell.torch.release.parts and (torch := self.packages.get("torch")):
            release = Release(tuple(int(part) for part in torch["version"].split(".")[:2]))
            if release != cell.torch.release.series:
                raise NotRun(f"{self.executable} has torch {torch['version']}, not {cell.torch}")

    def closure(self, requirements: Iterable[Requirement], without: str) -> set[str]:
        """What it has that satisfies `requirements`, with all that this requires in turn, as it spells the names."""
        pending = [(requirement, "") for requirement in requirements]
        seen: set[tuple[str, str]] = set()
        asked_for = len(pending)
        for number, (requirement, extra) in enumerate(pending):
            name = canonicalize_name(requirement.name)
            applies = not requirement.marker or requirement.marker.evaluate(
                {**self.markers, "extra": extra}
            )
            if not applies or name == without or (package := self.packages.get(name)) is None:
                continue
            # Among its own packages, the machine's choice of versions stands.
            if number < asked_for and not requirement.specifier.contains(
                package["version"], prereleases=True
            ):
                continue
            for wanted in {(package["name"], extra) for extra in ("", *requirement.extras)} - seen:
                seen.add(wanted)
                pending += [(other, wanted[1]) for other in _valid(package["requires"])]
        return {name for name, _ in seen}


def _valid(texts: Iterable[str]) -> Iterable[Requirement]:
    for text in texts:
        try:
            yield Requirement(text)
        except InvalidRequirement:
            continue
