"""Chooses the packages to examine, and collects the diagnoses of each."""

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
from gpuwheel.doctor.examined_package import ExaminedPackage, is_gpu_extension, read_and_import
from gpuwheel.doctor.torch import against_torch
from gpuwheel.doctor.trace import Load
from gpuwheel.doctor.trial_import import try_importing
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.torch_abi import read_torch

# These find out why a package does not load.
_OF_LOADING = (
    loading.unusable_files,
    loading.old_system,
    loading.executable_stack,
    loading.missing_libraries,
    loading.shadowed_libraries,
)
# These find the faults that show only once a kernel is launched.
_OF_GPUS = (gpus.no_code, gpus.old_driver)


@dataclass(frozen=True)
class PackageReport:
    """What the doctor found in one package."""

    package: InstalledPackage
    diagnoses: Sequence[Diagnosis]
    loads: Mapping[str, Load]  # These are the libraries that its import loaded, by file name.
    unjudged: str | None  # This is the reason why a fault may have gone unseen.

    @property
    def has_errors(self) -> bool:
        return any(diagnosis.severity == "error" for diagnosis in self.diagnoses)


def named_package(packages: Mapping[str, InstalledPackage], name: str) -> InstalledPackage | None:
    """Return the package that is installed under this name, or else the one imported under it."""
    if canonicalize_name(name) in packages:
        return packages[canonicalize_name(name)]
    top_level = name.partition(".")[0]
    for package in packages.values():
        if top_level in package.top_level:
            return package
    return None


def gpu_extensions(packages: Mapping[str, InstalledPackage]) -> list[InstalledPackage]:
    """Return the packages to examine when the user names none."""
    extensions = []
    for name, package in sorted(packages.items()):
        if name != "torch" and is_gpu_extension(package):
            extensions.append(package)
    return extensions


def examine(
    host: Host,
    environment: Environment,
    packages: Mapping[str, InstalledPackage],
    chosen: Sequence[InstalledPackage],
) -> Iterator[PackageReport]:
    """Yield a report on torch, since the other packages depend on it, and on each of `chosen`."""
    torch = read_torch(environment.torch.site) if environment.torch else None
    in_order = list(chosen)
    if torch and "torch" in packages:
        others = [package for package in chosen if package != packages["torch"]]
        in_order = [packages["torch"], *others]
    for package in in_order:
        examined = read_and_import(host, environment, torch, package)
        diagnoses = _diagnoses(examined, packages)
        yield PackageReport(package, diagnoses, examined.trial.trace.copies(), examined.unjudged)


def _diagnoses(
    examined: ExaminedPackage, packages: Mapping[str, InstalledPackage]
) -> list[Diagnosis]:
    """Return the package's diagnoses, with the errors first."""
    found = []
    mismatch = against_torch(examined)
    if mismatch:
        found.append(mismatch)
        if mismatch.severity == "error":  # Any other fault may only be a consequence of this one.
            return found
    for find_causes in _OF_LOADING:
        found += find_causes(examined)
    if examined.has_failed and not any(map(_explains_a_failure, found)):
        found.append(_unexplained(examined, packages))
    for find_causes in _OF_GPUS:
        found += find_causes(examined)
    return sorted(found, key=lambda diagnosis: diagnosis.severity)


def _explains_a_failure(diagnosis: Diagnosis) -> bool:
    return diagnosis.severity == "error" or diagnosis.kind == "no-driver"


def _unexplained(examined: ExaminedPackage, packages: Mapping[str, InstalledPackage]) -> Diagnosis:
    """Diagnose a failed import from its error alone, when no known cause was found."""
    trial = examined.trial
    torch = examined.environment.torch
    cause = f"`import {trial.failed}` fails: {trial.short_error}"

    absent = []
    for requirement in examined.requirements:
        if canonicalize_name(requirement.name) not in packages:
            absent.append(str(requirement))
    if absent and trial.error.startswith(("ModuleNotFoundError", "PackageNotFoundError")):
        remedy = Remedy("Install what it requires", install(examined.environment, *absent))
        return Diagnosis("import-error", cause, [remedy])

    module = re.match(r"ModuleNotFoundError: No module named '(\w+)", trial.error)
    if module and module[1] not in examined.package.top_level:
        remedy = Remedy(f"Install the package that has {module[1]}")
        return Diagnosis("import-error", cause, [remedy])

    if trial.has_crashed:
        uses_cxx_api = any(binary.torch_cxx_imports for binary in examined.binaries)
        if torch and uses_cxx_api and not examined.is_torch:
            cause += (
                "\nThat is usual for a package that was built for another torch "
                f"than {torch.version}"
            )
            return Diagnosis("crash", cause, list(remedies.for_this_torch(examined)))
        return Diagnosis("crash", cause, [remedies.reinstalling(examined)])

    ways = []
    if trial.error.startswith(("ImportError", "ModuleNotFoundError", "FileNotFoundError")):
        ways.append(remedies.reinstalling(examined))  # Some of its files may be missing.
    return Diagnosis("import-error", cause, ways)


def machine_faults(environment: Environment, loads: Mapping[str, Load]) -> Iterator[Diagnosis]:
    """Yield the faults that belong to no package. The only one is a driver that does not start."""
    if not (environment.driver and environment.driver.fault):
        return
    driver = "NVIDIA's driver"
    remedy = Remedy("Restart the machine after an update of the driver, or install it again")
    load = loads.get("libcuda.so.1")
    if load:
        driver += f", {load.path},"
        if load.path and load.path.parent.name in ("stubs", "compat"):
            remedy = Remedy(f"Keep the loader away from {load.path.parent}")
    yield Diagnosis("driver", f"{driver} does not start: {environment.driver.fault}", [remedy])


def loaded_libraries(
    host: Host, environment: Environment, reports: Sequence[PackageReport]
) -> dict[str, Load]:
    """Return the copy that the loader takes of libstdc++, the driver and each GPU library.

    Where packages load different copies, the first report counts, which is that of torch.
    """
    plain_python = try_importing(host, environment, [], [loading.LIBSTDCXX, "libcuda.so.1"])
    all_copies = [report.loads for report in reports]
    all_copies.append(plain_python.trace.copies())
    loads: dict[str, Load] = {}
    for copies in all_copies:
        for name, load in copies.items():
            if name == loading.LIBSTDCXX or cuda_library_of(name) or is_rocm_runtime(name):
                loads.setdefault(name, load)
    return dict(sorted(loads.items()))
