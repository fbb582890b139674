"""The list of packages, and the file of what each has reached."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from gpuwheel.core.files import replacing


class Stage(StrEnum):
    """How far a package has got, from the least to the most."""

    NOTHING = "no kernel"
    KERNELS = "first kernels"
    WHEEL = "wheel, not imported"
    BUILT = "built"

    @property
    def rank(self) -> int:
        return list(Stage).index(self)


@dataclass(frozen=True)
class Package:
    """One entry of packages.toml, which describes the fields."""

    name: str
    version: str
    torch: bool = False
    note: str = ""
    settings: str = ""
    source: str = ""


@dataclass(frozen=True)
class PackageList:
    """The packages by name, and the cell that they are built for."""

    python: str
    torch: str
    cuda: str
    arch: str
    packages: Mapping[str, Package]
    folder: Path

    @classmethod
    def read(cls, file: Path) -> Self:
        fields = tomllib.loads(file.read_text(encoding="utf-8"))
        packages: dict[str, Package] = {}
        for name, table in fields.pop("packages").items():
            packages[canonicalize_name(name)] = Package(canonicalize_name(name), **table)
        return cls(**fields, packages=packages, folder=file.resolve().parent)


@dataclass(frozen=True)
class Attempt:
    """What one build of a package has reached."""

    stage: Stage
    date: str
    error: str = ""  # It is empty if the build went as far as it was asked to.
    used_recipe: bool = False
    settings: str = ""  # These are the listed settings, if they were needed.
    kernels_first: bool = False  # The files were not compiled in the project's own order.


@dataclass
class Result:
    """All that is known about one version of a package."""

    version: str
    attempt: Attempt | None = None
    # These two come from the test records of another run.
    was_imported: bool = False
    gpus: dict[str, bool] = field(default_factory=dict)  # Whether its suites passed on each.

    @property
    def stage(self) -> Stage | None:
        if self.was_imported:
            return Stage.BUILT
        return self.attempt.stage if self.attempt else None

    def add(self, attempt: Attempt) -> None:
        """Take a new attempt, unless it was only told to stop earlier than the last one."""
        old = self.attempt
        if old and not attempt.error and attempt.stage.rank < old.stage.rank:
            is_same_way = (old.used_recipe, old.settings) == (attempt.used_recipe, attempt.settings)
            if is_same_way:
                return
        self.attempt = attempt


def read_results(file: Path, listed: PackageList) -> dict[str, Result]:
    """Return a result for each listed package. That of another version does not count."""
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    results = {}
    for name, package in listed.packages.items():
        fields = stored.get(name)
        if fields is None or fields["version"] != package.version:
            results[name] = Result(package.version)
            continue
        attempt = fields["attempt"]
        if attempt:
            fields["attempt"] = Attempt(**attempt | {"stage": Stage(attempt["stage"])})
        results[name] = Result(**fields)
    return results


def write_results(file: Path, results: Mapping[str, Result]) -> None:
    """Write the results of the packages that have any."""
    stored = {}
    for name, result in sorted(results.items()):
        if result.stage or result.gpus:
            stored[name] = asdict(result)
    with replacing(file) as temporary:
        temporary.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")
