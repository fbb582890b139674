"""Compares an environment's files with the RECORDs of its packages.

Sizes decide nearly everything. A file is hashed only if two packages claim it with the same size.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from gpuwheel.core.environment import Environment
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.doctor.trace import real_place
from gpuwheel.wheels.binary import LIBRARY_NAME, read_linkage
from gpuwheel.wheels.installed import (
    NEVER_IMPORTED,
    InstalledPackage,
    RecordEntry,
    registered_packages,
)
from gpuwheel.wheels.view import Damaged, View

State = Literal["missing", "empty", "cut short", "changed", "overwritten"]
_Claim = tuple[InstalledPackage, RecordEntry]

# These strip, patch and split a package after its RECORD was written.
_REPACKAGERS = ("conda", "debian", "dpkg", "rpm")
_RECORD_IN_JSON = re.compile(r"(?<=site-packages/)[^/]+\.dist-info/RECORD")


@dataclass(frozen=True)
class Fault:
    """One file that is not what one package's RECORD says."""

    package: InstalledPackage
    entry: RecordEntry
    state: State
    holder: InstalledPackage | None = None  # This is the package whose copy is there instead.
    is_idle: bool = False  # Only the builds of a combined wheel that are not loaded have the file.

    @property
    def path(self) -> Path:
        return real_place(self.package.site / self.entry.name)

    @property
    def is_library(self) -> bool:
        return is_code(self.entry.name) and not self.entry.name.endswith(".py")

    @property
    def is_lost(self) -> bool:
        """Whether the file is gone or useless, and not just different."""
        return self.state in ("missing", "empty", "cut short")

    @property
    def matters(self) -> bool:
        """Whether it is worth a report even though no import has failed on it."""
        if self.entry.size == 0:  # An empty `__init__.py` goes with any package that has it.
            return False
        if self.is_lost:
            return not is_stray(self.entry.name)
        return is_code(self.entry.name)


@dataclass(frozen=True, eq=False)
class Problem:
    """The faults of one package, or of several that claim the same files with other contents."""

    packages: Sequence[InstalledPackage]
    faults: Sequence[Fault]
    shared: Sequence[str] = ()  # These are the files that several of the packages claim.

    @property
    def is_minor_clash(self) -> bool:
        """Whether the packages share only stray files, or the `__init__.py` of a namespace."""
        code = [name for name in self.shared if is_code(name)]
        has_one_name = len({package.name for package in self.packages}) == 1
        if not self.shared or has_one_name:
            return False
        return all(name.endswith("/__init__.py") for name in code)


def is_stray(name: str) -> bool:
    """Whether a package works without this file, as with its tests or a top-level README."""
    *folders, file = name.split("/")
    if not folders:
        return not file.endswith((".py", ".pth")) and not LIBRARY_NAME.fullmatch(file)
    return not NEVER_IMPORTED.isdisjoint(folders)


def is_code(name: str) -> bool:
    """Whether an import may run or load this file."""
    return not is_stray(name) and (name.endswith(".py") or bool(LIBRARY_NAME.fullmatch(name)))


def compared_files(package: InstalledPackage) -> Iterator[RecordEntry]:
    """Yield the files that stay as they were installed: not bytecode, scripts or metadata."""
    for entry in package.record:
        top = entry.name.partition("/")[0]
        is_elsewhere = top in ("", "..") or top.endswith((".dist-info", ".data"))
        if not is_elsewhere and not entry.name.endswith((".pyc", ".pyo", "/")):
            yield entry


def find_problems(inventory: Inventory) -> list[Problem]:
    """Return the problems of all the packages that an import can reach."""
    problems = []
    for site in dict.fromkeys(package.site for package in inventory.packages.values()):
        packages = []
        for package in registered_packages([site]):
            is_visible = inventory.packages[package.name].site == site
            if is_visible and site.is_dir() and not is_repackaged(package, inventory.environment):
                packages.append(package)
        packages.sort(key=lambda package: (package.name, package.version))
        problems += _problems_in(site, packages)
    idle = set()
    for combination in inventory.combinations.values():
        idle |= combination.idle_files
    return [_with_idle_marked(problem, idle) for problem in problems]


def _with_idle_marked(problem: Problem, idle: set[str]) -> Problem:
    faults = [replace(fault, is_idle=fault.entry.name in idle) for fault in problem.faults]
    return replace(problem, faults=faults)


@cache
def _condas_records(prefix: Path) -> set[str]:
    """Return the RECORDs that conda has installed. Its older packages name pip as installer."""
    records = set()
    for file in prefix.glob("conda-meta/*.json"):
        with suppress(OSError):
            records.update(_RECORD_IN_JSON.findall(file.read_text("utf-8", errors="replace")))
    return records


def is_repackaged(package: InstalledPackage, environment: Environment) -> bool:
    """Whether it came from conda or the system, so that its RECORD need not be true."""
    if package.installer in _REPACKAGERS:
        return True
    records = _condas_records(environment.prefix)
    return any(entry.name in records for entry in package.record)


def _problems_in(site: Path, packages: Sequence[InstalledPackage]) -> list[Problem]:
    claims: dict[str, list[_Claim]] = defaultdict(list)
    for package in packages:
        for entry in compared_files(package):
            claims[entry.name].append((package, entry))

    contested: dict[frozenset[InstalledPackage], list[str]] = defaultdict(list)
    faults: dict[str, list[Fault]] = {}
    for name, claimants in claims.items():
        found = _faults_of(f"{site}/{name}", claimants)
        if found:
            faults[name] = found
            if _disagree(claimants):
                contested[frozenset(package for package, _ in claimants)].append(name)

    clashes = []
    for group, names in _merged(contested).items():
        members = [package for package in packages if package in group]
        of_clash = [fault for name in names for fault in faults.pop(name)]
        clashes.append(Problem(members, of_clash, sorted(names)))
    by_package = defaultdict(list)
    for found in faults.values():
        for fault in found:
            by_package[fault.package].append(fault)

    # A claimant cannot be repaired by itself, since that would overwrite the other's files.
    problems = []
    for clash in clashes:
        all_faults = list(clash.faults)
        if not clash.is_minor_clash:
            for package in clash.packages:
                all_faults += by_package.pop(package, [])
        problems.append(Problem(clash.packages, all_faults, clash.shared))
    return problems + [Problem([package], found) for package, found in by_package.items()]


def _disagree(claimants: Sequence[_Claim]) -> bool:
    """Whether different packages record different contents for one file."""
    contents = {(entry.size, entry.hash) for _, entry in claimants if entry.size is not None}
    return len(contents) > 1 and len({package for package, _ in claimants}) > 1


def _merged(
    contested: dict[frozenset[InstalledPackage], list[str]],
) -> dict[frozenset[InstalledPackage], list[str]]:
    """Join the files that two packages contest with those that a third one claims as well."""
    merged: dict[frozenset[InstalledPackage], list[str]] = {}
    for group in sorted(contested, key=len, reverse=True):
        home = group
        for larger, names in merged.items():
            if group < larger and not Problem(list(larger), (), names).is_minor_clash:
                home = larger
        merged.setdefault(home, []).extend(contested[group])
    return merged


def _faults_of(path: str, claimants: Sequence[_Claim]) -> list[Fault]:
    """Return a fault for each claimant whose copy of the file is not the one on the disk."""
    try:
        size = os.stat(path).st_size  # noqa: PTH116 (a Path for each file doubles the time)
    except (FileNotFoundError, NotADirectoryError):
        if path.endswith(".py") and Path(f"{path}c").is_file():  # Only the bytecode was kept.
            return []
        return [Fault(package, entry, "missing") for package, entry in claimants]
    except (OSError, ValueError):
        return []

    holders = [claim for claim in claimants if claim[1].size in (size, None)]
    if len(holders) > 1 and _disagree(holders):
        holders = [claim for claim in holders if claim[1].has_hash_of(Path(path)) is not False]
    if len(holders) == len(claimants):
        return []
    faults = []
    for package, entry in claimants:
        if any(package is holder for holder, _ in holders):
            continue
        if holders:
            faults.append(Fault(package, entry, "overwritten", holders[0][0]))
        else:
            faults.append(Fault(package, entry, _damage(Path(path), size, entry)))
    return faults


def _damage(path: Path, size: int, entry: RecordEntry) -> State:
    """Tell a file that was lost from one that may have been edited or stripped on purpose."""
    if size == 0:
        return "empty"
    if LIBRARY_NAME.fullmatch(path.name) and size < (entry.size or 0):
        try:
            with path.open("rb") as file:
                read_linkage(View(file))
        except Damaged:
            return "cut short"
        except OSError:
            pass
    return "changed"
