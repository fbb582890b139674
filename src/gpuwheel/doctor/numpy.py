"""Finds binaries that were built for another NumPy than the environment's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from packaging.specifiers import SpecifierSet

from gpuwheel.checks.rule import Severity, some
from gpuwheel.doctor.commands import conda_install, install
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import beside_torch
from gpuwheel.doctor.remedies import is_from_an_index
from gpuwheel.wheels.binary import Binary, read_binary
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.numpy_abi import NumpyUse, numpy_versions
from gpuwheel.wheels.view import Damaged, View

_LAST_PYTHON_OF_NUMPY_1 = 12
_ABOUT_THE_ABI = re.compile(
    r"_ARRAY_API|numpy\.\S+ failed to import|numpy\.\w+ size changed|module (was )?compiled against"
)
# Older Cython shows its NumPy only in this error, since numpy.dtype shrank in NumPy 2.
_EXPECTS_NUMPY_1 = re.compile(r"numpy\.dtype size changed.*Expected 96 .*got 88")


def other_numpy(examined: ExaminedPackage) -> Iterator[Diagnosis]:
    """Find a binary of the package, or of one that it imports, that cannot use this NumPy."""
    numpy = examined.inventory.packages.get("numpy")
    if numpy is None:
        return
    trial = examined.trial
    is_why_it_fails = examined.has_failed and bool(
        _ABOUT_THE_ABI.search(trial.error + trial.output)
    )
    users = [binary for binary in examined.binaries if binary.numpy]
    unfit = [binary for binary in users if not _fits(binary.numpy, numpy)]
    if unfit and unfit[0].numpy:
        loaded = [examined.files.get(path) for path in trial.opened]
        severity: Severity = "warning"
        if is_why_it_fails or (examined.has_failed and trial.has_crashed):
            severity = "error"
        elif unfit == users and not any(binary in loaded for binary in unfit):
            severity = "error"  # It fails once it gets to load them.
        yield _diagnosis(examined, examined.package, unfit[0].path, unfit[0].numpy, severity)
    elif is_why_it_fails:
        yield from _of_another_package(examined, numpy)


def _fits(use: NumpyUse | None, numpy: InstalledPackage) -> bool:
    return use is None or use.specifier.contains(numpy.version.base_version)


def _of_another_package(examined: ExaminedPackage, numpy: InstalledPackage) -> Iterator[Diagnosis]:
    """Find the last file that the failed import opened, and that is for another NumPy."""
    for load in reversed(examined.trial.loads):
        if load.is_needed or load.path is None:
            continue
        binary: Binary | None = None
        with suppress(Damaged, OSError), load.path.open("rb") as file:
            binary = read_binary(PurePosixPath(load.path.name), View(file))
        owner = examined.inventory.owner_of(str(load.path)) if binary and binary.numpy else None
        if binary is None or binary.numpy is None or owner in (None, numpy):
            continue
        use = binary.numpy
        if use.major is None and _EXPECTS_NUMPY_1.search(examined.trial.error):
            use = NumpyUse("c-api", 1)
        if owner and not _fits(use, numpy):
            yield _diagnosis(examined, owner, binary.path, use, "error")
            return


def _diagnosis(
    examined: ExaminedPackage,
    package: InstalledPackage,
    file: PurePosixPath,
    use: NumpyUse,
    severity: Severity,
) -> Diagnosis:
    numpy = examined.inventory.packages["numpy"]
    wanted = f"numpy{use.specifier}"
    lines = [f"{package} needs {wanted}, and you have {numpy}", f"{file} {use.reason}"]
    if severity == "error" and examined.has_failed:
        lines.append(examined.failure)
    ways = []
    obstacle = _obstacle(examined, use)
    if obstacle:
        lines.append(f"{wanted} cannot be installed here, since {obstacle}")
    elif numpy.installer == "conda":
        ways.append(Remedy("Install that NumPy", conda_install(examined.environment, wanted)))
    else:
        ways.append(Remedy("Install that NumPy", install(examined.environment, wanted)))
    # No build is advised: it would take the NumPy that the package's build requirements name.
    if use.major == 1 and is_from_an_index(package) and package.name != "torch":
        words = [f"--only-binary={package.name}", f"{package.name}>{package.version}"]
        words.append(f"numpy=={numpy.version}")
        ways.append(beside_torch(examined.environment, "Try a newer release", *words))
    elif use.major == 1 and package.name != "torch":
        ways.append(Remedy("Change its build requirements to numpy>=2 and pybind11>=2.12"))
    return Diagnosis("other-numpy", "\n".join(lines), ways, severity)


def _obstacle(examined: ExaminedPackage, use: NumpyUse) -> str | None:
    """Return the reason why no NumPy that the binary works with can be installed, if any."""
    python = examined.environment.python
    if use.major == 1 and python.minor > _LAST_PYTHON_OF_NUMPY_1:
        return f"NumPy 1 does not support Python {python}"
    objectors = []
    for name, allowed in examined.inventory.requirers("numpy").items():
        if not numpy_versions(SpecifierSet(f"{allowed},{use.specifier}")):
            objectors.append(f"{name} requires numpy{allowed}")
    return some(objectors) or None
