"""Looks inside a wheel of an index, for what its name and the index leave out."""

import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwheel.core.cell import Accelerator
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Release
from gpuwheel.doctor.candidates import Candidate
from gpuwheel.net.http import open_remote, read_page
from gpuwheel.wheels.coverage import driver_floor
from gpuwheel.wheels.gpu_code import Image, images_in, targets_of
from gpuwheel.wheels.wheel import MAX_METADATA, read_wheel


def open_candidate(candidate: Candidate) -> tuple[Candidate, SpecifierSet | None]:
    """Return the candidate with what opening it shows, and the torch versions that it allows.

    The versions are None if the wheel is known to need no torch. They are an empty specifier, which
    allows any torch, if that is not known.
    """
    if candidate.is_file:
        return _read_file(candidate)
    torch = None
    with suppress(GpuwheelError, OSError, zipfile.BadZipFile):
        torch = _required_torch(_fetch_metadata(candidate))
    # Many wheels use torch without requiring it. Those in gpuwheel's catalogue never do, and only
    # they have known targets.
    if torch is None and candidate.targets is None:
        torch = SpecifierSet()
    return candidate, torch


def _fetch_metadata(candidate: Candidate) -> str:
    """Return the METADATA of a remote wheel, without downloading all of the wheel."""
    url = candidate.location.partition("#")[0]
    if candidate.has_sidecar:
        _, data = read_page(f"{url}.metadata")
        return data.decode(errors="replace")
    with open_remote(url) as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return archive.open(name).read(MAX_METADATA).decode(errors="replace")
    return ""


def _read_file(candidate: Candidate) -> tuple[Candidate, SpecifierSet | None]:
    """Read a local wheel, whose binaries show its CUDA version, its GPUs and its driver."""
    wheel = read_wheel(Path(candidate.location))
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
