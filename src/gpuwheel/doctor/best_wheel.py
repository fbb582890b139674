"""Chooses the wheel in an index that best fits an environment."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release
from gpuwheel.doctor.candidate_contents import open_candidate
from gpuwheel.doctor.candidates import Candidate, candidates_in
from gpuwheel.doctor.commands import Installer, install, line, with_obstacles
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.examine import PackageReport
from gpuwheel.doctor.misfits import misfit_by_contents, misfit_by_name
from gpuwheel.doctor.remedies import building
from gpuwheel.wheels.archive import own_name
from gpuwheel.wheels.installed import InstalledPackage

_MOST_OPENED = 40


@dataclass(frozen=True)
class BestWheel:
    """The result of searching an index for a wheel of one package."""

    package: str
    candidate: Candidate | None  # It is None if no wheel fits.
    unknown: Sequence[str]  # These are the facts about the wheel that could not be verified.
    misfits: Mapping[str, int]  # This counts the rejected wheels by the reason.
    # These install the wheel, one for each installer. If no wheel fits, "build" builds one.
    commands: Mapping[str, str]
    note: str = ""


def find_best_wheel(
    index: str,
    name: str,
    environment: Environment,
    installed: InstalledPackage | None,
    failing: PackageReport | None,
) -> BestWheel:
    """Search an index for the package `name`. `failing` is the installed copy, if that fails."""
    version = installed.version if installed else None
    candidates = candidates_in(index, name, environment)
    candidate, unknown, misfits = _choose(candidates, environment, version, failing)
    if candidate is None:
        remedy = with_obstacles(environment, name, building(environment, name, installed))
        return BestWheel(name, None, unknown, misfits, {"build": remedy.command}, remedy.note)

    replacing = ""
    if version and (version == candidate.name.version or not version.local):
        replacing = name
    location = candidate.shown
    copy_first = ""
    if candidate.is_renamed:  # Installers refuse the file under that name.
        renamed = Path(candidate.location)
        location = str(renamed.with_name(own_name(renamed)))
        copy_first = line(environment, "cp", candidate.location, location) + " && "
    if candidate.build and candidate.build.extra:
        extra = f"[{candidate.build.extra}]"
        location = location + extra if candidate.is_file else f"{name}{extra} @ {location}"
    if name == "torch":  # The commands must not pin the one that they replace.
        environment = replace(environment, torch=None)
    commands = {}
    for installer in get_args(Installer):
        command = install(environment, location, replacing=replacing, installer=installer)
        commands[installer] = copy_first + command
    note = with_obstacles(environment, name, Remedy("", commands["uv"])).note
    return BestWheel(name, candidate, unknown, misfits, commands, note)


def _choose(
    candidates: Sequence[Candidate],
    environment: Environment,
    installed: Version | None,
    failing: PackageReport | None,
) -> tuple[Candidate | None, list[str], Counter[str]]:
    """Return the best wheel that fits, what is unknown about it, and why others were rejected."""
    misfits: Counter[str] = Counter()
    fitting = []
    for candidate in candidates:
        reason = misfit_by_name(candidate, environment)
        if reason:
            misfits[reason] += 1
        else:
            fitting.append(candidate)

    fitting.sort(key=lambda candidate: _rank(candidate, environment, installed), reverse=True)
    for unopened in fitting[:_MOST_OPENED]:
        try:
            candidate, torch_specifier = open_candidate(unopened, environment)
        except (GpuwheelError, OSError):
            misfits["damaged"] += 1
            continue
        reason = misfit_by_contents(candidate, torch_specifier, environment)
        if not reason and failing and _is_the_same(unopened, candidate, failing):
            reason = "the one that fails"
        if not reason:
            return candidate, _unverified(candidate, torch_specifier, environment), misfits
        misfits[reason] += 1
    if len(fitting) > _MOST_OPENED:
        misfits["older, and not looked at"] = len(fitting) - _MOST_OPENED
    return None, [], misfits


def _is_the_same(unopened: Candidate, opened: Candidate, failing: PackageReport) -> bool:
    """Whether a candidate may have the very binaries that fail."""
    if opened.build:
        return failing.build is not None and failing.build.sha256 == opened.build.sha256
    # A wheel that says nothing about its build cannot be told from the installed one.
    is_unlabelled = not (unopened.label.accelerator or unopened.targets)
    return is_unlabelled and unopened.name.version == failing.package.version


def _unverified(
    candidate: Candidate, torch_specifier: SpecifierSet | None, environment: Environment
) -> list[str]:
    """Return what neither the index nor the wheel's metadata says about it."""
    unknown = []
    has_no_upper_bound = torch_specifier is not None and "99.0" in torch_specifier
    names_its_torch = candidate.label.torch or candidate.build
    if environment.torch and not names_its_torch and has_no_upper_bound:
        unknown.append("which torch, if any, it is built for")
    if candidate.targets is None:
        unknown.append("which GPUs it has code for")
    return unknown


def _rank(
    candidate: Candidate, environment: Environment, installed: Version | None
) -> tuple[object, ...]:
    """Return a sort key that is highest for the installed version, and then for the newest."""
    version = Version(candidate.name.version.public)
    label = candidate.label
    torch = environment.torch
    toolkit = label.accelerator.version if label.accelerator else None

    is_installed_version = bool(installed and version == Version(installed.public))
    has_torchs_accelerator = bool(torch and label.accelerator == torch.build)
    has_torchs_release = bool(torch and label.torch == torch.release)
    suits_driver = bool(toolkit and driver_for(toolkit) <= (environment.driver_branch or 0))
    build_number = int(re.sub(r"\D.*", "", candidate.name.build) or 0)
    return (
        is_installed_version,
        not version.is_prerelease,
        version,
        has_torchs_accelerator,
        has_torchs_release,
        suits_driver,
        toolkit or Release(()),
        build_number,
        not candidate.is_renamed,
    )
