"""Chooses the packages to examine, and puts their causes in order."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Host
from gpuwheel.core.libraries import cuda_library_of, is_rocm_runtime
from gpuwheel.doctor import gpus, loading, remedies
from gpuwheel.doctor.commands import install
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage, admit, is_gpu_extension
from gpuwheel.doctor.torch import against_torch
from gpuwheel.doctor.trace import Load
from gpuwheel.doctor.trial_import import try_importing
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.torch_abi import read_torch

# These say why a package does not load. The GPU's faults show only once a kernel is launched.
_OF_LOADING = (
    loading.unusable_files,
    loading.old_system,
    loading.executable_stack,
    loading.missing_libraries,
    loading.shadowed_libraries,
)
_OF_GPUS = (gpus.no_code, gpus.old_driver)


@dataclass(frozen=True)
class PackageReport:
    package: InstalledPackage
    diagnoses: Sequence[Diagnosis]
    loads: Mapping[str, Load]
    unjudged: str | None

    @property
    def has_errors(self) -> bool:
        return any(diagnosis.severity == "error" for diagnosis in self.diagnoses)


def named_package(packages: Mapping[str, InstalledPackage], name: str) -> InstalledPackage | None:
    """By the name under which it is installed, or imported."""
    importing = (
        package for package in packages.values() if name.partition(".")[0] in package.top_level
    )
    return packages.get(canonicalize_name(name)) or next(importing, None)


def gpu_extensions(packages: Mapping[str, InstalledPackage]) -> list[InstalledPackage]:
    return [
        package
        for name, package in sorted(packages.items())
        if name != "torch" and is_gpu_extension(package)
    ]


def examine(
    host: Host,
    environment: Environment,
    packages: Mapping[str, InstalledPackage],
    chosen: Sequence[InstalledPackage],
) -> Iterator[PackageReport]:
    """torch comes first, since all else rests on it."""
    torch = read_torch(environment.torch.site) if environment.torch else None
    first = [packages["torch"]] if torch and "torch" in packages else []
    for package in (*first, *(package for package in chosen if package not in first)):
        examined = admit(host, environment, torch, package)
        yield PackageReport(
            package,
            list(_diagnoses(examined, packages)),
            examined.trial.trace.copies(),
            examined.unjudged,
        )


def _diagnoses(
    examined: ExaminedPackage, packages: Mapping[str, InstalledPackage]
) -> Iterator[Diagnosis]:
    found = list(filter(None, [against_torch(examined)]))
    if not any(
        diagnosis.severity == "error" for diagnosis in found
    ):  # else the rest may be its consequences
        found += [diagnosis for causes in _OF_LOADING for diagnosis in causes(examined)]
        if examined.has_failed and not any(
            d.severity == "error" or d.kind == "no-driver" for d in found
        ):
            found.append(_unexplained(examined, packages))
        found += [diagnosis for causes in _OF_GPUS for diagnosis in causes(examined)]
    yield from sorted(found, key=lambda diagnosis: diagnosis.severity)


def _unexplained(examined: ExaminedPackage, packages: Mapping[str, InstalledPackage]) -> Diagnosis:
    trial, torch = examined.trial, examined.environment.torch
    cause = f"`import {trial.failed}` fails: {trial.short_error}"
    absent = [str(r) for r in examined.requirements if canonicalize_name(r.name) not in packages]
    if absent and re.match("ModuleNotFoundError|PackageNotFoundError", trial.error):
        return Diagnosis(
            "import-error",
            cause,
            [Remedy("Install what it requires", install(examined.environment, *absent))],
        )
    module = re.match(r"ModuleNotFoundError: No module named '(\w+)", trial.error)
    if module and module[1] not in examined.package.top_level:
        return Diagnosis(
            "import-error", cause, [Remedy(f"Install the package that has {module[1]}")]
        )
    is_tied = not examined.is_torch and any(
        binary.torch_cxx_imports for binary in examined.binaries
    )
    if trial.has_crashed and torch and is_tied:
        likely = (
            f"That is usual for a package that was built for another torch than {torch.version}"
        )
        return Diagnosis("crash", f"{cause}\n{likely}", list(remedies.for_this_torch(examined)))
    may_lack_files = trial.has_crashed or re.match(
        "ImportError|ModuleNotFoundError|FileNotFoundError", trial.error
    )
    ways = [remedies.reinstalling(examined)] if may_lack_files else []
    return Diagnosis("crash" if trial.has_crashed else "import-error", cause, ways)


def machine_faults(environment: Environment, loads: Mapping[str, Load]) -> Iterator[Diagnosis]:
    if not (environment.driver and environment.driver.fault):
        return
    load = loads.get("libcuda.so.1")
    cause = (
        "NVIDIA's driver"
        + (f", {load.path}," if load else "")
        + f" does not start: {environment.driver.fault}"
    )
    if load and load.path and load.path.parent.name in ("stubs", "compat"):
        yield Diagnosis("driver", cause, [Remedy(f"Keep the loader away from {load.path.parent}")])
    else:
        yield Diagnosis(
            "driver",
            cause,
            [Remedy("Restart the machine after an update of the driver, or install it again")],
        )


def loaded_libraries(
    host: Host, environment: Environment, reports: Sequence[PackageReport]
) -> dict[str, Load]:
    """The copy that the loader takes of libstdc++, the driver and each CUDA library. torch's choice comes first."""
    bare = try_importing(host, environment, [], [loading.LIBSTDCXX, "libcuda.so.1"]).trace.copies()
    loads: dict[str, Load] = {}
    for name, load in (
        pair for found in (*(report.loads for report in reports), bare) for pair in found.items()
    ):
        if name == loading.LIBSTDCXX or cuda_library_of(name) or is_rocm_runtime(name):
            loads.setdefault(name, load)
    return dict(sorted(loads.items()))
