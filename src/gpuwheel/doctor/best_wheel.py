"""Chooses among an index's wheels the one for an environment."""

import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from packaging import tags
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.checks.manylinux import oldest_glibc
from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.gpus import driver_for, gpu_title
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor.candidates import Candidate, candidates_in
from gpuwheel.doctor.commands import Installer, install, line
from gpuwheel.doctor.remedies import building
from gpuwheel.net.http import open_remote, read_page
from gpuwheel.wheels.archive import own_name
from gpuwheel.wheels.coverage import driver_floor
from gpuwheel.wheels.gpu_code import targets_of
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.wheel import MAX_METADATA, read_wheel

_MOST_OPENED = 40


@dataclass(frozen=True)
class BestWheel:
    package: str
    candidate: Candidate | None
    unknown: Sequence[str]  # what the index does not tell of that wheel
    misfits: Mapping[str, int]  # how many of the others fail for each reason
    commands: Mapping[str, str]  # that install it, by installer; or the one that builds a wheel
    note: str = ""


def find_best_wheel(
    index: str,
    name: str,
    environment: Environment,
    installed: InstalledPackage | None,
    *,
    is_broken: bool,
) -> BestWheel:
    version = installed.version if installed else None
    candidate, unknown, misfits = _choose(
        candidates_in(index, name, environment), environment, version, is_broken=is_broken
    )
    if candidate is None:
        remedy = building(environment, name, installed)
        return BestWheel(name, None, unknown, misfits, {"build": remedy.command}, remedy.note)
    replacing = name if version and (version == candidate.name.version or not version.local) else ""
    location, first = candidate.shown, ""
    if candidate.is_renamed:  # installers refuse it
        location = str(Path(candidate.location).with_name(own_name(Path(candidate.location))))
        first = line(environment, "cp", candidate.location, location) + " && "
    lines = {
        i: first + install(environment, location, replacing=replacing, installer=i)
        for i in get_args(Installer)
    }
    return BestWheel(name, candidate, unknown, misfits, lines)


def _choose(
    candidates: Sequence[Candidate],
    environment: Environment,
    installed: Version | None,
    *,
    is_broken: bool,
) -> tuple[Candidate | None, list[str], Counter[str]]:
    """The installed version if that has a wheel which fits, and else the newest."""
    misfits, fitting = Counter[str](), []
    for candidate in candidates:
        is_same = (
            is_broken
            and candidate.name.version == installed
            and not (candidate.label.accelerator or candidate.targets)
        )
        if reason := "the one that fails" if is_same else _by_name(candidate, environment):
            misfits[reason] += 1
        else:
            fitting.append(candidate)
    fitting.sort(key=lambda candidate: _rank(candidate, environment, installed), reverse=True)
    for named in fitting[:_MOST_OPENED]:
        try:
            candidate, torch = _opened(named)
        except (GpuwheelError, OSError):
            misfits["damaged"] += 1
            continue
        reason = _by_accelerator(candidate, environment) or _by_code(candidate, environment)
        if reason := reason or _by_requirement(torch, environment):
            misfits[reason] += 1
            continue
        is_open = (
            environment.torch
            and not candidate.label.torch
            and torch is not None
            and "99.0" in torch
        )
        unknown = ["which torch, if any, it is built for"] * bool(is_open)
        return (
            candidate,
            unknown + ["which GPUs it has code for"] * (candidate.targets is None),
            misfits,
        )
    if fitting[_MOST_OPENED:]:
        misfits["older, and not looked at"] = len(fitting) - _MOST_OPENED
    return None, [], misfits


def _rank(
    candidate: Candidate, environment: Environment, installed: Version | None
) -> tuple[object, ...]:
    version, label, torch = (
        Version(candidate.name.version.public),
        candidate.label,
        environment.torch,
    )
    toolkit = label.accelerator.version if label.accelerator else None
    return (
        bool(installed and version == Version(installed.public)),
        not version.is_prerelease,
        version,
        bool(torch and label.accelerator == torch.build),
        bool(torch and label.torch == torch.release),
        bool(toolkit and driver_for(toolkit) <= (environment.driver_branch or 0)),
        toolkit or Release(()),
        int(re.sub(r"\D.*", "", candidate.name.build) or 0),
        not candidate.is_renamed,
    )


def _by_name(candidate: Candidate, environment: Environment) -> str | None:
    name, label, torch, python = (
        candidate.name,
        candidate.label,
        environment.torch,
        environment.python,
    )
    if (
        name.platform != "any" and name.known_platform is not environment.platform
    ) or "musl" in name.platform:
        return "for another platform"
    version = (3, python.minor)
    usable = {
        *tags.cpython_tags(version, [python.tag], ["any"]),
        *tags.compatible_tags(version, python.tag, ["any"]),
    }
    if not usable & tags.parse_tag(f"{name.python}-{name.abi}-any") or not _allows(
        candidate.requires_python, environment
    ):
        return "for another Python"
    if (glibc := oldest_glibc(name.platform)) and environment.glibc and glibc > environment.glibc:
        return "for a newer glibc"
    if label.torch and not (
        torch and torch.release.series == label.torch.series and torch.release >= label.torch
    ):
        return "for another torch"
    if label.is_for_vendor and not (torch and torch.is_vendors):
        return "for a vendor's torch"
    return _by_accelerator(candidate, environment) or (
        _by_abi(candidate, environment, torch) if torch else None
    )


def _allows(requires_python: str | None, environment: Environment) -> bool:
    with suppress(InvalidSpecifier):
        return SpecifierSet(requires_python or "").contains(
            environment.python_version.rstrip("+"), prereleases=True
        )
    return True


def _by_accelerator(candidate: Candidate, environment: Environment) -> str | None:
    if not (its := candidate.label.accelerator):
        return None
    if environment.torch and (its.version or candidate.label.torch or environment.gpus):
        yours = environment.torch.build
        if its.kind != yours.kind or (
            its.version and yours.version and its.version.major != yours.version.major
        ):
            return f"not for {yours.title}"
    elif environment.gpus and its.kind not in (
        "rocm" if gpu.gfx else "cuda" for gpu in environment.archs
    ):
        return "not for your GPU's vendor"
    driver = environment.driver_branch
    if (
        its.kind == "cuda"
        and its.version
        and driver
        and driver_for(Release((its.version.major,))) > driver
    ):
        return "for a newer driver"
    return None


def _by_abi(candidate: Candidate, environment: Environment, torch: InstalledTorch) -> str | None:
    """Where the label does not say, it is that of PyTorch's own build."""
    abi, build = candidate.label.cxx11_abi, candidate.label.accelerator
    if (
        abi is None
        and candidate.label.torch
        and build
        and (facts := compat.torch_facts(Torch(False, torch.release)))
    ):
        abi = facts.cxx11_abi(build, environment.platform)
    return (
        "for the other C++ ABI"
        if environment.glibc and abi not in (None, torch.cxx11_abi)
        else None
    )


def _by_code(candidate: Candidate, environment: Environment) -> str | None:
    if (
        candidate.driver
        and environment.driver_branch
        and candidate.driver > environment.driver_branch
    ):
        return "for a newer driver"
    if not (targets := candidate.targets):
        return None
    gpus = [gpu for gpu in environment.archs if bool(gpu.gfx) == bool(targets.every[0].gfx)]
    for gpu in gpus:
        if not (
            any(arch.runs_on(gpu) for arch in targets.archs)
            or any(arch.jits_on(gpu) for arch in targets.ptx)
        ):
            return f"without code for {gpu_title(gpu, environment.gpu_names[gpu])}"
    return None


def _by_requirement(wanted: SpecifierSet | None, environment: Environment) -> str | None:
    torch = environment.torch
    return (
        "for another torch"
        if wanted and torch and not wanted.contains(torch.version, prereleases=True)
        else None
    )


def _opened(candidate: Candidate) -> tuple[Candidate, SpecifierSet | None]:
    """With the torch that it needs: None if it is known to need none, and anything if that is unknown."""
    if candidate.is_file:
        return _read(candidate)
    address, torch = candidate.location.partition("#")[0], None
    with suppress(GpuwheelError, OSError, zipfile.BadZipFile, StopIteration):
        if candidate.has_sidecar:
            torch = _torch_in(read_page(f"{address}.metadata")[1].decode(errors="replace"))
        else:
            with open_remote(address) as file, zipfile.ZipFile(file) as archive:
                name = next(
                    name
                    for name in archive.namelist()
                    if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)
                )
                torch = _torch_in(archive.open(name).read(MAX_METADATA).decode(errors="replace"))
    # Many a wheel uses torch and does not say so, but none in gpuwheel's catalogue.
    return (
        candidate,
        torch if torch is not None or candidate.targets is not None else SpecifierSet(),
    )


def _read(candidate: Candidate) -> tuple[Candidate, SpecifierSet | None]:
    """Its binaries tell what its name leaves out."""
    wheel = read_wheel(Path(candidate.location))
    torch, users = (
        _torch_in(wheel.info.get("METADATA", "")),
        [b for b in wheel.binaries if b.uses_torch],
    )
    if (
        not candidate.label.accelerator
        and len(majors := {b.cuda_major for b in users if b.cuda_major}) == 1
    ):
        candidate = replace(
            candidate,
            label=replace(candidate.label, accelerator=Accelerator("cuda", Release((*majors,)))),
        )
    images = (
        image
        for binary in wheel.binaries
        for container in binary.kernels
        for image in container.images
    )
    floors = [
        floor[0] for binary in wheel.binaries if binary.kernels and (floor := driver_floor(binary))
    ]
    return replace(candidate, targets=targets_of(images), driver=min(floors, default=None)), (
        SpecifierSet() if torch is None and users else torch
    )


def _torch_in(metadata: str) -> SpecifierSet | None:
    for text in parse_email(metadata)[0].get("requires_dist", ()):
        with suppress(InvalidRequirement):
            if (
                canonicalize_name((requirement := Requirement(text)).name) == "torch"
                and "extra" not in text
            ):
                return requirement.specifier
    return None
