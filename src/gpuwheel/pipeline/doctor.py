"""Finds out why GPU packages fail in an existing environment, and which wheel would work there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gpuwheel.core.environment import Driver, Environment, Gpu
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.doctor import examine
from gpuwheel.doctor.diagnosis import Diagnosis
from gpuwheel.doctor.files.records import Problem, find_problems
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.doctor.loading import LIBSTDCXX, newest_version
from gpuwheel.doctor.modules import named_package
from gpuwheel.doctor.trace import Load
from gpuwheel.hosts.local import LocalHost
from gpuwheel.settings.kinds import unknown
from gpuwheel.sources.project import requirement_name
from gpuwheel.toolchain.python.inspection import find_interpreter, inspect_environment
from gpuwheel.wheels.installed import InstalledPackage, installed_packages

if TYPE_CHECKING:
    from gpuwheel.doctor.best_wheel import BestWheel


@dataclass(frozen=True)
class DoctorOptions:
    """Which environment and package to examine, and which machine to assume."""

    package: str | None = None  # Without one, every GPU extension is examined.
    interpreter: str | None = None
    index: str | None = None  # This is where to look for a wheel that fits.
    gpus: Sequence[Gpu] = ()  # These replace this machine's GPUs.
    driver: int | None = None  # This replaces this machine's NVIDIA driver.


@dataclass(frozen=True)
class DoctorReport:
    """The environment, what is wrong with it, and the wheels that would fit it."""

    environment: Environment
    loads: Mapping[str, Load]  # This is the copy that the loader takes of each library.
    glibcxx: str | None  # This is the newest GLIBCXX version in the libstdc++ that is loaded.
    machine_faults: Sequence[Diagnosis]
    packages: Sequence[examine.PackageReport]
    # These are about the files of packages that were not imported, each with the package's name.
    other_files: Sequence[tuple[str, Diagnosis]]
    best_wheels: Sequence["BestWheel"]

    @property
    def exit_status(self) -> int:
        has_errors = any(package.has_errors for package in self.packages)
        has_errors |= any(diagnosis.severity == "error" for _, diagnosis in self.other_files)
        lacks_wheel = any(best.candidate is None for best in self.best_wheels)
        return int(has_errors or lacks_wheel or bool(self.machine_faults))


def diagnose(options: DoctorOptions, emit: Emit) -> DoctorReport:
    """Examine the packages, and search the index if there is one."""
    with cancelling(LocalHost()) as host:
        interpreter = find_interpreter(options.interpreter, "--interpreter")
        environment = inspect_environment(host, interpreter, ignores_damaged_torch=True)
        environment = _with_assumed_machine(environment, options)
        installed = installed_packages(environment.path)
        inventory = Inventory(environment, installed)
        problems = find_problems(inventory)
        given = _given_name(options)
        name, chosen = _choose_packages(inventory, problems, given, options)
        packages = []
        for report in examine.examine(host, environment, installed, chosen, problems, given):
            emit(Notice(f"examined {report.package}"))
            packages.append(report)
        loads = examine.loaded_libraries(host, environment, packages)
    best_wheels = []
    if options.index is not None:
        best_wheels = _find_best_wheels(options.index, name, environment, installed, packages)
    faults = list(examine.machine_faults(environment, loads))
    others = list(examine.other_files(inventory, problems, packages, only_required=bool(name)))
    return DoctorReport(environment, loads, _glibcxx(loads), faults, packages, others, best_wheels)


def _with_assumed_machine(environment: Environment, options: DoctorOptions) -> Environment:
    """Return the environment with the GPUs of --gpu and the driver of --driver."""
    if options.gpus:
        environment = replace(environment, gpus=options.gpus, is_supposed=True)
    if options.driver is not None:
        driver = Driver(str(options.driver), options.driver)
        environment = replace(environment, driver=driver, is_supposed=True)
    return environment


def _given_name(options: DoctorOptions) -> str:
    """Return the name of the package or module that the user asked about, or "" if none."""
    if options.package is None:
        return ""
    # The name may come with a version, as `pip freeze` lists it.
    given = re.sub(r"==[\w.+*]+$", "", options.package.strip())
    if not requirement_name(given) or re.search(r"[^\w. -]", given):
        raise UsageError(f"{given!r} is not the name of a package")
    return given


def _choose_packages(
    inventory: Inventory, problems: Sequence[Problem], given: str, options: DoctorOptions
) -> tuple[str | None, list[InstalledPackage]]:
    """Return the name of the package that the user asked about, and the packages to examine."""
    installed, environment = inventory.packages, inventory.environment
    if not given:
        return None, examine.worth_examining(installed, problems)
    package = named_package(installed, given)
    if package:
        return package.name, [package]
    if options.index is not None:
        return canonicalize_name(given), []
    raise UsageError(
        f"{unknown('package', given, installed)} ({environment.executable})",
        "Choose another environment with --interpreter, or find a wheel for this one with --index.",
    )


def _find_best_wheels(
    index: str,
    name: str | None,
    environment: Environment,
    installed: Mapping[str, InstalledPackage],
    packages: Sequence[examine.PackageReport],
) -> list["BestWheel"]:
    """Search the index for the named package, or else for each broken package but torch."""
    # This import is slow, because it loads an HTTP client.
    from gpuwheel.doctor.best_wheel import find_best_wheel

    broken = {report.package.name: report for report in packages if report.needs_another_build}
    wanted = [name] if name else [package for package in broken if package != "torch"]
    best_wheels = []
    for package in wanted:
        best = find_best_wheel(
            index, package, environment, installed.get(package), broken.get(package)
        )
        best_wheels.append(best)
    return best_wheels


def _glibcxx(loads: Mapping[str, Load]) -> str | None:
    load = loads.get(LIBSTDCXX)
    if load is None or load.path is None:
        return None
    version = newest_version(load.path, "GLIBCXX")
    return str(version) if version else None
