"""Looks inside a wheel of an index, for what its name and the index leave out."""

import tempfile
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.core.arch import Targets
from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Release
from gpuwheel.doctor.candidates import Candidate
from gpuwheel.doctor.held_torch import held_torches
from gpuwheel.net.http import download, open_remote, read_page
from gpuwheel.wheels.choice import build_for, torch_build_of
from gpuwheel.wheels.combined import Contents, contents_of, parse_contents, wheel_of
from gpuwheel.wheels.coverage import driver_floor
from gpuwheel.wheels.gpu_code import Image, images_in, targets_of
from gpuwheel.wheels.label import Label
from gpuwheel.wheels.wheel import BUILDS_FILE, MAX_METADATA, read_wheel

_UNREADABLE = (GpuwheelError, OSError, zipfile.BadZipFile)


def open_candidate(
    candidate: Candidate, environment: Environment
) -> tuple[Candidate, SpecifierSet | None]:
    """Return the candidate with what opening it shows, and the torch versions that it allows.

    The versions are None if the wheel is known to need no torch. They are an empty specifier, which
    allows any torch, if that is not known.
    """
    if candidate.is_file:
        return _read_file(candidate, Path(candidate.location), environment)
    torch = None
    with suppress(*_UNREADABLE):
        torch = _required_torch(_fetch_metadata(candidate))
    if _may_be_combined(candidate, torch, environment):
        return _open_unlabelled(candidate, torch, environment)
    # Many wheels use torch without requiring it. Those in gpuwheel's catalogue never do, and only
    # they have known targets.
    if torch is None and candidate.targets is None:
        torch = SpecifierSet()
    return candidate, torch


def _may_be_combined(
    candidate: Candidate, torch: SpecifierSet | None, environment: Environment
) -> bool:
    """Whether it is worth more requests to look for a list of builds in a remote wheel."""
    installed = environment.torch
    if torch and installed and not torch.contains(installed.version, prereleases=True):
        return False
    if candidate.targets is not None:  # It is in gpuwheel's catalogue.
        return candidate.is_combined
    return bool(torch) and not candidate.name.version.local


def _open_unlabelled(
    candidate: Candidate, torch: SpecifierSet | None, environment: Environment
) -> tuple[Candidate, SpecifierSet | None]:
    """Open a remote wheel that may be combined. A server that sends no parts must send it all."""
    try:
        text = _fetch_info(candidate, BUILDS_FILE)
    except _UNREADABLE:
        if not candidate.is_combined:
            return candidate, torch
        with tempfile.TemporaryDirectory(prefix="gpuwheel-doctor-") as folder:
            copy = Path(folder, str(candidate.name))
            download(candidate.location.partition("#")[0], copy)
            return _read_file(candidate, copy, environment)
    if not text:
        return candidate, torch
    candidate = _as_its_build(candidate, parse_contents(text, str(candidate.name)), environment)
    if candidate.build and candidate.targets != Targets():  # The catalogue's are of all builds.
        candidate = replace(candidate, targets=candidate.build.cell.targets)
    return candidate, torch


def _as_its_build(candidate: Candidate, contents: Contents, environment: Environment) -> Candidate:
    """Return a combined candidate with the build that it would take, if one fits."""
    torch = environment.torch
    build = None
    if torch:
        build = build_for(contents, torch.version, torch.build, torch.cxx11_abi)
    else:  # An installer then takes the newest torch that the wheel allows, from PyPI.
        on_pypi = [held for held in held_torches(environment, contents) if held.is_on_pypi]
        if on_pypi:
            build = on_pypi[-1].build
    label = Label()
    if build and torch_build_of(build) != CPU:  # A CPU build may serve any torch.
        label = Label(torch_build_of(build))
    return replace(candidate, is_combined=True, build=build, label=label)


def _fetch_metadata(candidate: Candidate) -> str:
    """Return the METADATA of a remote wheel, without downloading all of the wheel."""
    if candidate.has_sidecar:
        _, data = read_page(candidate.location.partition("#")[0] + ".metadata")
        return data.decode(errors="replace")
    return _fetch_info(candidate, "METADATA")


def _fetch_info(candidate: Candidate, file_name: str) -> str:
    """Return one file of a remote wheel's .dist-info, or an empty text if it has no such file."""
    url = candidate.location.partition("#")[0]
    with open_remote(url) as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            folder, _, rest = name.partition("/")
            if folder.endswith(".dist-info") and rest == file_name:
                return archive.open(name).read(MAX_METADATA).decode(errors="replace")
    return ""


def _read_file(
    candidate: Candidate, path: Path, environment: Environment
) -> tuple[Candidate, SpecifierSet | None]:
    """Read a local wheel, whose binaries show its CUDA version, its GPUs and its driver."""
    wheel = read_wheel(path)
    contents = contents_of(wheel)
    if contents:
        candidate = _as_its_build(candidate, contents, environment)
        if candidate.build is None:
            return candidate, None
        wheel = wheel_of(wheel, contents, candidate.build)
    torch = _required_torch(wheel.info.get("METADATA", ""))
    torch_users = [binary for binary in wheel.binaries if binary.uses_torch]
    if torch is None and torch_users:
        torch = SpecifierSet()

    label = candidate.label
    majors = {binary.cuda_major for binary in torch_users if binary.cuda_major}
    if not label.accelerator and len(majors) == 1:
        label = replace(label, accelerator=Accelerator("cuda", Release(tuple(majors))))

    images: list[Image] = []
    drivers = []
    for binary in wheel.binaries:
        images += images_in(binary.kernels)
        floor = driver_floor(binary)
        if binary.kernels and floor:
            branch, _ = floor
            drivers.append(branch)
    driver = min(drivers, default=None)
    return replace(candidate, label=label, targets=targets_of(images), driver=driver), torch


def _required_torch(metadata: str) -> SpecifierSet | None:
    """Return the torch versions that METADATA requires without an extra, if it requires torch."""
    fields, _ = parse_email(metadata)
    for text in fields.get("requires_dist", ()):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            if canonicalize_name(requirement.name) == "torch" and "extra" not in text:
                return requirement.specifier
    return None
