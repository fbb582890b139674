"""Chooses the packages to examine, and collects the diagnoses of each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from gpuwheel.core.environment import Environment
from gpuwheel.core.host import Host
from gpuwheel.core.libraries import cuda_library_of, is_rocm_runtime
from gpuwheel.doctor import builds, gpus, libraries, loading, skipped
from gpuwheel.doctor.commands import with_obstacles
from gpuwheel.doctor.dependencies import because_of, failing_extension
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import (
    RUNTIMES,
    ExaminedPackage,
    is_gpu_extension,
    read_and_import,
)
from gpuwheel.doctor.files.blame import Evidence
from gpuwheel.doctor.files.records import Problem
from gpuwheel.doctor.files.repairs import diagnosis_of
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.doctor.numpy import other_numpy
from gpuwheel.doctor.torch import against_torch
from gpuwheel.doctor.trace import Load
from gpuwheel.doctor.trial_import import try_importing
from gpuwheel.doctor.unexplained import unexplained, unknown_cause
from gpuwheel.wheels.combined import Build
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.torch_abi import read_torch
from gpuwheel.wheels.view import Damaged

# These find out why a package does not load.
_OF_LOADING = (
    loading.unreadable_files,
    loading.other_python,
    loading.old_system,
    loading.executable_stack,
    libraries.missing_libraries,
    libraries.shadowed_libraries,
    other_numpy,
)
# These find the faults that show only once a kernel is launched.
_OF_GPUS = (gpus.no_code, gpus.old_driver)
_OF_FILES = ("damaged", "shared-files")
# After an error of these kinds, the files that would be judged for the GPUs have to be replaced.
_BASIC = (
    *_OF_FILES,
    *("no-torch", "cpu-torch", "other-vendor", "cxx11-abi", "other-torch", "vendor-torch"),
    "no-device-link",
    "no-build",
)
# The installed wheel is right despite an error of these kinds.
_OF_INSTALLING = (*_OF_FILES, "missing-extra")


@dataclass(frozen=True)
class PackageReport:
    """What the doctor found in one package."""

    package: InstalledPackage
    diagnoses: Sequence[Diagnosis]
    loads: Mapping[str, Load]  # These are the libraries that its import loaded, by file name.
    unjudged: str | None  # This is the reason why a fault may have gone unseen.
    problems: Sequence[Problem]  # These are the problems with files that the diagnoses tell of.
    build: Build | None = None  # This is the one that was examined, in a combined wheel.

    @property
    def needs_another_build(self) -> bool:
        """Whether it has an error that the same wheel would have again."""
        return any(_is_error(each) and each.kind not in _OF_INSTALLING for each in self.diagnoses)

    @property
    def has_errors(self) -> bool:
        return any(map(_is_error, self.diagnoses))


def worth_examining(
    packages: Mapping[str, InstalledPackage], problems: Sequence[Problem]
) -> list[InstalledPackage]:
    """Return the packages to examine when the user names none.

    Those are the GPU extensions, and the packages of which another has overwritten a library.
    Only an import tells whether that copy works.
    """
    overwritten = set()
    for problem in problems:
        for fault in problem.faults:
            if fault.holder and fault.is_library:
                overwritten.add(fault.package.name)
    chosen = []
    for name, package in sorted(packages.items()):
        if name == "torch" or name.startswith(RUNTIMES):
            continue
        if name in overwritten or is_gpu_extension(package):
            chosen.append(package)
    return chosen


def examine(
    host: Host,
    environment: Environment,
    packages: Mapping[str, InstalledPackage],
    chosen: Sequence[InstalledPackage],
    problems: Sequence[Problem] = (),
    asked: str = "",
) -> Iterator[PackageReport]:
    """Yield a report on torch, since the other packages depend on it, and on each of `chosen`.

    If one of them fails only because an extension that it imports does, a report on that follows.
    `problems` are those of the environment's files, and `asked` is the name that the user gave.
    """
    inventory = Inventory(environment, packages)
    torch = None
    if environment.torch:
        with suppress(Damaged, OSError):  # The report on torch names the file.
            torch = read_torch(environment.torch.site)

    @cache
    def imported(name: str) -> ExaminedPackage:
        return read_and_import(host, inventory, torch, packages[name], asked)

    in_order = list(chosen)
    is_torch_damaged = False
    if "torch" in packages:
        others = [package for package in chosen if package != packages["torch"]]
        in_order = [packages["torch"], *others]
    for package in in_order:
        examined = imported(package.name)
        if is_torch_damaged and examined.trial.failed == "torch":
            # The symbols that torch has lost would be blamed on the package.
            found: dict[Problem, Diagnosis] = {}
            diagnoses = []
        else:
            found = _of_files(examined, problems)
            diagnoses = _diagnoses(examined, problems, found)
        is_unexplained = examined.has_failed and unknown_cause(examined) in diagnoses
        culprit = failing_extension(examined, imported) if is_unexplained else None
        if culprit:
            diagnoses[diagnoses.index(unknown_cause(examined))] = because_of(examined, culprit)
            if culprit.package not in in_order:
                in_order.append(culprit.package)
        if examined.is_torch:
            is_torch_damaged = any(diagnosis.kind in _OF_FILES for diagnosis in diagnoses)
        diagnoses = [_for_installer(environment, package.name, each) for each in diagnoses]
        loads = examined.trial.trace.copies()
        yield PackageReport(
            package, diagnoses, loads, examined.unjudged, list(found), examined.build
        )


def _for_installer(environment: Environment, name: str, diagnosis: Diagnosis) -> Diagnosis:
    remedies = [with_obstacles(environment, name, remedy) for remedy in diagnosis.remedies]
    return replace(diagnosis, remedies=remedies)


def _of_files(examined: ExaminedPackage, problems: Sequence[Problem]) -> dict[Problem, Diagnosis]:
    """Diagnose the package's own faulty files, and those of others that make it fail."""
    evidence = Evidence(examined)
    found = {}
    for problem in problems:
        causes = evidence.causes_in(problem)
        is_own = any(fault.package.name == examined.package.name for fault in problem.faults)
        diagnosis = diagnosis_of(problem, examined.inventory, causes) if causes or is_own else None
        if diagnosis and causes and examined.has_failed:
            diagnosis = replace(diagnosis, cause=f"{diagnosis.cause}\n{examined.failure}")
        if diagnosis:
            found[problem] = diagnosis
    return found


def _diagnoses(
    examined: ExaminedPackage, problems: Sequence[Problem], of_files: Mapping[Problem, Diagnosis]
) -> list[Diagnosis]:
    """Return the package's diagnoses, with the errors first."""
    found = list(of_files.values())
    if not any(map(_is_error, found)):  # Any other fault may only be a consequence of that one.
        found += _why_it_cannot_load(examined)
    if examined.has_failed and not any(map(_explains_a_failure, found)):
        last_resort = unexplained(examined, problems)
        if last_resort.kind == "damaged":  # It replaces the warning about the same files.
            found = [diagnosis for diagnosis in found if diagnosis.kind != "damaged"]
        found.append(last_resort)
    if not any(_is_error(diagnosis) and diagnosis.kind in _BASIC for diagnosis in found):
        for find_causes in _OF_GPUS:
            found += find_causes(examined)
    if not found:
        found += skipped.unused_gpu_code(examined)
    return sorted(found, key=lambda diagnosis: diagnosis.severity)


def _why_it_cannot_load(examined: ExaminedPackage) -> list[Diagnosis]:
    """Return the faults of loading. Those of extensions that it skips are only warnings."""
    found = _of_loading(examined)
    without = skipped.without_skipped(examined) if any(map(_is_error, found)) else None
    if without is None:
        return found
    errors = list(filter(_is_error, _of_loading(without)))
    remaining = {error.kind for error in errors}
    rest = [diagnosis for diagnosis in found if diagnosis.kind not in remaining]
    return errors + [skipped.as_warning(examined, diagnosis) for diagnosis in rest]


def _of_loading(examined: ExaminedPackage) -> list[Diagnosis]:
    found = []
    mismatch = builds.no_build(examined) or loading.device_link(examined) or against_torch(examined)
    if mismatch:
        found.append(mismatch)
        if _is_error(mismatch):
            return found
    for find_causes in _OF_LOADING:
        found += find_causes(examined)
    return found


def _is_error(diagnosis: Diagnosis) -> bool:
    return diagnosis.severity == "error"


def _explains_a_failure(diagnosis: Diagnosis) -> bool:
    return _is_error(diagnosis) or diagnosis.kind == "no-driver"


def other_files(
    inventory: Inventory,
    problems: Sequence[Problem],
    reports: Sequence[PackageReport],
    *,
    only_required: bool,
) -> Iterator[tuple[str, Diagnosis]]:
    """Yield a package's name and a diagnosis for each problem that is in none of the reports.

    `only_required` leaves out the packages that the examined ones do not require.
    """
    reported: set[Problem] = set()
    required: set[str] = set()
    for report in reports:
        reported.update(report.problems)
        if problems:
            required |= inventory.needed_by(report.package.name)
    for problem in problems:
        is_required = any(package.name in required for package in problem.packages)
        is_only_edited = all(fault.state == "changed" for fault in problem.faults if fault.matters)
        if problem in reported or is_only_edited or (only_required and not is_required):
            continue
        diagnosis = diagnosis_of(problem, inventory)
        if diagnosis:
            name = problem.faults[0].package.name
            yield name, _for_installer(inventory.environment, name, diagnosis)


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
