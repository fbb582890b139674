"""Remedies that install another torch: the one that a package needs, or one for the machine."""

from collections.abc import Iterator

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.environment import Environment
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor.commands import conda_install, install
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.wheels.torch_abi import ruling_out


def its_torch(examined: ExaminedPackage) -> Remedy | None:
    """Advise the torch that the package was built for, if that can be told.

    It is taken from the oldest minor version that its label, requirement and symbols all allow.
    """
    checked = examined.checked
    environment = examined.environment
    if not (checked.label.torch or checked.torch_specifier) or checked.is_for_vendor_torch:
        return None
    fitting = list(_fitting_torches(examined))
    if not fitting:
        return None

    def preference(torch: tuple[Release, Accelerator]) -> tuple[bool, bool, Release]:
        release, build = torch
        return build == checked.label.accelerator, _is_on_pypi(environment, release, build), release

    oldest, _ = fitting[0]
    in_series = [(release, build) for release, build in fitting if release.series == oldest.series]
    release, build = max(in_series, key=preference)
    torch = environment.torch
    if torch and not torch.is_vendors and (torch.release, torch.build) == (release, build):
        return None  # That is the one with which it fails.
    return installing(environment, "Install the torch that it was built for", release, build)


def _fitting_torches(examined: ExaminedPackage) -> Iterator[tuple[Release, Accelerator]]:
    """Yield each release and build of torch that the package may work with, the oldest first."""
    labelled = examined.checked.label.torch
    for release in compat.torch_releases():
        if labelled and not release.within(labelled):
            continue
        if any(ruling_out(binary, release) for binary in examined.binaries):
            continue
        for build in builds_of(examined.environment, release):
            if _suits_package(examined, release, build):
                yield release, build


def _suits_package(examined: ExaminedPackage, release: Release, build: Accelerator) -> bool:
    """Whether the package allows this torch, and shares its vendor, CUDA major and C++ ABI."""
    facts = compat.torch_facts(Torch(False, release))
    if not facts or not build.version:
        return False
    specifier = examined.checked.torch_specifier
    if specifier and f"{release}+{build}" not in specifier:
        return False
    kind = "cuda"
    for binary in examined.binaries:
        if not binary.uses_torch:
            continue
        if binary.cuda_major not in (None, build.version.major):
            return False
        torchs_abi = facts.cxx11_abi(build, examined.environment.platform)
        if binary.torch_cxx11_abi not in (None, torchs_abi):
            return False
        if any(image.arch.gfx for image in binary.images):
            kind = "rocm"
    return build.kind == kind


def builds_of(environment: Environment, release: Release) -> tuple[Accelerator, ...]:
    """Return PyTorch's builds of a release for the environment's platform and Python."""
    facts = compat.torch_facts(Torch(False, release))
    if facts and environment.python in facts.pythons[environment.platform]:
        return facts.builds[environment.platform]
    return ()


def _is_on_pypi(environment: Environment, release: Release, build: Accelerator) -> bool:
    facts = compat.torch_facts(Torch(False, release))
    if facts is None or environment.platform is not Platform.LINUX_X86_64:
        return False
    return facts.is_on_pypi(build, environment.platform, environment.python)


def installing(
    environment: Environment, title: str, release: Release, build: Accelerator
) -> Remedy:
    """Return the remedy that installs one build of torch, with conda, from PyPI or with uv."""
    if environment.torch and environment.torch.is_condas and build.kind == "cuda" and build.version:
        specs = (f"pytorch-gpu={release}", f"cuda-version={build.version.major}")
        return Remedy(title, conda_install(environment, *specs))
    replacing = ""
    if environment.torch and environment.torch.release == release:
        replacing = "torch"
    if _is_on_pypi(environment, release, build):
        return Remedy(title, install(environment, f"torch=={release}", replacing=replacing))
    # Unlike pip, uv knows where PyTorch's index is.
    words = (f"--torch-backend={build}", f"torch=={release}")
    return Remedy(title, install(environment, *words, replacing=replacing, installer="uv"))


def torch_for_this_machine(environment: Environment, cuda_major: int | None = None) -> Remedy:
    """Advise another build of the installed torch that suits the driver and the GPUs.

    If there is none, the choice is left to uv.
    """
    title = "Install a torch for this machine"
    for release in _releases_to_try(environment):
        build = _best_build(environment, release, cuda_major)
        if build:
            return installing(environment, title, release, build)
    words = ("--torch-backend=auto", "--upgrade-package=torch", "torch")
    return Remedy(title, install(environment, *words, replacing="torch", installer="uv"))


def _releases_to_try(environment: Environment) -> list[Release]:
    """Return the installed release of torch. For another machine, add the rest, nearest first.

    uv cannot choose for another machine, since it sees only the one that it runs on.
    """
    if not environment.torch:
        return []
    installed = environment.torch.release
    if not environment.is_supposed:
        return [installed]
    last_of_series = {release.series: release for release in compat.torch_releases()}
    others = sorted(last_of_series.values())
    others.sort(key=lambda other: abs(other.parts[1] - installed.parts[1]))
    return [installed, *others]


def _best_build(
    environment: Environment, release: Release, cuda_major: int | None
) -> Accelerator | None:
    """Return the build of a release that best suits the machine, other than the installed build."""
    builds = []
    for build in builds_of(environment, release):
        is_installed = environment.torch and build == environment.torch.build
        if not is_installed and suits_machine(environment, build, cuda_major):
            builds.append(build)
    if not builds:
        return None
    # PyTorch leaves the GPUs before sm_75 out of its builds for newer CUDA versions.
    if any(0 < gpu.number < 75 for gpu in environment.archs):
        return builds[0]
    on_pypi = [build for build in builds if _is_on_pypi(environment, release, build)]
    return (on_pypi or builds)[-1]


def suits_machine(environment: Environment, build: Accelerator, cuda_major: int | None) -> bool:
    """Whether a build of torch works with the machine's GPUs and driver."""
    if not build.version:
        return False
    nvidia_gpus = [gpu for gpu in environment.archs if not gpu.gfx]
    has_only_amd = bool(environment.archs) and not nvidia_gpus
    if has_only_amd:
        return build.kind == "rocm"
    if build.kind == "rocm" or cuda_major not in (None, build.version.major):
        return False
    facts = compat.cuda_facts(build.version)
    if not facts:
        return False
    driver = environment.driver_branch
    if driver and driver_for(Release((build.version.major,))) > driver:
        return False
    return all(gpu in facts.archs for gpu in nvidia_gpus)
