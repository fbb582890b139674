"""Diagnoses a combined wheel that has no build for the torch, or lacks its build's extra."""

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.checks.rule import some
from gpuwheel.core.environment import InstalledTorch
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library, library_stem
from gpuwheel.doctor import remedies
from gpuwheel.doctor.combination import Combination
from gpuwheel.doctor.commands import install
from gpuwheel.doctor.diagnosis import Diagnosis, Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.held_torch import held_torch
from gpuwheel.doctor.inventory import Inventory
from gpuwheel.wheels.choice import conditions_of, torch_build_of
from gpuwheel.wheels.combined import Build


def no_build(examined: ExaminedPackage) -> Diagnosis | None:
    """Find a combined wheel without a build for this torch: the package, or one that it imports."""
    combinations = [examined.combination]
    if examined.has_failed and examined.trial.passed:
        raised_in = Path(examined.trial.passed[-1]).parent.name
        for other in examined.inventory.combinations.values():
            if other.contents.loader == raised_in:
                combinations.append(other)
    for combination in combinations:
        if combination and combination.build is None:
            return _diagnosis(examined.inventory, combination)
    return None


def _diagnosis(inventory: Inventory, combination: Combination) -> Diagnosis:
    package = combination.package
    environment = inventory.environment
    torch = environment.torch
    builds = combination.contents.builds
    held = ["It has builds for:"]
    held += [f"  {_title(build, torch)}" for build in builds]
    other_torch = held_torch(inventory, combination)
    ways = [other_torch] if other_torch else []
    if torch is None:
        cause = f"{package} needs torch, which is not installed"
        return Diagnosis("no-torch", "\n".join([cause, *held]), ways)

    cause = f"{package} has no build for your {torch}, which is for {torch.build.title}"
    if any(build.cxx11_abi not in (None, torch.cxx11_abi) for build in builds):
        cause += f" and has the {_abi(torch.cxx11_abi)}"
    building = remedies.building(environment, package.name, package)
    if torch.is_vendors or torch.version.is_prerelease:
        # Its user chose this torch, and no release of the package is built for it.
        ways.insert(0, building)
    else:
        ways += _another_release(inventory, combination, torch)
        ways.append(building)
    return Diagnosis("no-build", "\n".join([cause, *held]), ways)


def _title(build: Build, torch: InstalledTorch | None) -> str:
    bounds = sorted(map(str, build.torch), reverse=True)  # The lower bound comes first.
    title = f"torch{','.join(bounds)} for {torch_build_of(build).title}"
    if torch and build.cxx11_abi not in (None, torch.cxx11_abi):
        title += f", with the {_abi(build.cxx11_abi)}"
    return title


def _abi(is_new: bool | None) -> str:
    return "new C++ ABI" if is_new else "old C++ ABI"


def _another_release(
    inventory: Inventory, combination: Combination, torch: InstalledTorch
) -> Iterator[Remedy]:
    """Advise a release that admits this torch. The installer changes nothing if there is none."""
    package = combination.package
    if not remedies.is_from_an_index(package):
        return
    oldest = min(conditions_of(build)["oldest"] for build in combination.contents.builds)
    if Version(str(torch.release)).release < oldest:
        title, wanted = "Try an older release", f"{package.name}<{package.version}"
    else:
        title, wanted = "Try a newer release", f"{package.name}>{package.version}"
    yield Remedy(title, install(inventory.environment, f"--only-binary={package.name}", wanted))


def missing_extra(examined: ExaminedPackage, library: str, major: int) -> Diagnosis | None:
    """Find that a missing library is in a package of the chosen build's extra.

    `major` is the CUDA major version that the library is needed for, or 0.
    """
    build = examined.build
    if build is None or not build.extra:
        return None
    package = examined.package
    inventory = examined.inventory
    always = inventory.requirements_of(package)
    absent = []
    for requirement in inventory.requirements_of(package, [build.extra]):
        if requirement not in always and not _is_met(inventory, requirement):
            absent.append(requirement)
    if not any(_may_have(requirement, library, major) for requirement in absent):
        return None
    wanted = f"{package.name}[{build.extra}]"
    cause = (
        f"{package} needs {library}, which is not installed\n"
        f"Its build {build.name} requires {some(absent)}, which only {wanted} installs"
    )
    command = install(examined.environment, f"{wanted}=={package.version}")
    return Diagnosis("missing-extra", cause, [Remedy("Install that extra", command)])


def _is_met(inventory: Inventory, requirement: Requirement) -> bool:
    installed = inventory.packages.get(canonicalize_name(requirement.name))
    if installed is None or installed.version not in requirement.specifier:
        return False
    # A package such as cuda-toolkit has nothing but extras, which name the real packages.
    brought = inventory.requirements_of(installed, requirement.extras)
    return all(canonicalize_name(each.name) in inventory.packages for each in brought)


def _may_have(requirement: Requirement, library: str, major: int) -> bool:
    """Whether the name of a requirement, or one of its extras, suggests this library."""
    name = canonicalize_name(requirement.name)
    known = cuda_library_of(library)
    if known and major and name == known.package(major):
        return True
    if is_rocm_library(library) and "rocm" in name:
        return True
    word = known.name if known else library_stem(library).removeprefix("lib")
    return word.lower() in (*name.split("-"), *requirement.extras)
