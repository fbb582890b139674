"""Remedies that install another torch, or a package whose build has to match that of torch."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.environment import Environment
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.libraries import cuda_library_of, is_rocm_library, library_stem
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor.commands import conda_install, install
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.sources.project import requirement_name
from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.torch_abi import ruling_out

# PyTorch publishes these for each build of torch. PyPI has them for only one.
COMPANIONS = ("torchvision", "torchaudio")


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

    torch = environment.torch

    def preference(candidate: tuple[Release, Accelerator]) -> tuple[object, ...]:
        release, build = candidate
        return (
            suits_machine(environment, build, None),
            build == checked.label.accelerator,
            _is_on_pypi(environment, release, build),
            torch is not None and build == torch.build,
            release,
        )

    oldest, _ = fitting[0]
    in_series = [(release, build) for release, build in fitting if release.series == oldest.series]
    release, build = max(in_series, key=preference)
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
    if not facts or build.kind != _kind_needed(examined):
        return False
    specifier = examined.checked.torch_specifier
    if specifier and f"{release}+{build}" not in specifier:
        return False
    for binary in examined.binaries:
        if not binary.uses_torch:
            continue
        if build.version and binary.cuda_major not in (None, build.version.major):
            return False
        torchs_abi = facts.cxx11_abi(build, examined.environment.platform)
        if binary.torch_cxx11_abi not in (None, torchs_abi):
            return False
    return True


def _kind_needed(examined: ExaminedPackage) -> str:
    """Return "cuda", "rocm" or "cpu". A package without GPU code leaves the user's choice alone."""
    for binary in examined.binaries:
        if not binary.uses_torch:
            continue
        kind = kind_linked(binary)
        if kind:
            return kind
        if binary.images:
            return "rocm" if binary.images[0].arch.gfx else "cuda"
    torch = examined.environment.torch
    build = torch.build if torch else examined.checked.label.accelerator
    return build.kind if build else "cuda"


def kind_linked(binary: Binary) -> str | None:
    """Return "rocm" or "cuda" if the binary links such a library, or torch's wrapper for one."""
    stems = set(map(library_stem, binary.needed))
    if stems & {"libc10_hip", "libtorch_hip"} or any(map(is_rocm_library, binary.needed)):
        return "rocm"
    if stems & {"libc10_cuda", "libtorch_cuda"} or any(map(cuda_library_of, binary.needed)):
        return "cuda"
    return None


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
    if environment.torch and environment.torch.is_condas:
        if build.kind == "cpu":
            return Remedy(title, conda_install(environment, f"pytorch-cpu={release}"))
        if build.kind == "cuda" and build.version:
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


def _has_pypis_build(environment: Environment) -> bool:
    """Whether the installed torch is the build that PyPI has, wherever it came from."""
    torch = environment.torch
    if torch is None or torch.is_vendors or torch.version.is_prerelease:
        return False
    return not torch.listed_version.local or _is_on_pypi(environment, torch.release, torch.build)


def _backend(environment: Environment) -> Accelerator | None:
    """Return the installed build of torch, if uv's --torch-backend leads to its index."""
    torch = environment.torch
    if torch is None or torch.is_vendors or torch.version.is_prerelease:
        return None
    is_named_so = torch.version.local == str(torch.build)
    if is_named_so and torch.build in builds_of(environment, torch.release):
        return torch.build
    return None


def released_with(name: str, torch: Release) -> Version | None:
    """Return the version that torchvision or torchaudio had when this torch came out."""
    major, minor, patch = (*torch.parts, 0)[:3]
    if name not in COMPANIONS or major != 2 or minor == 0:  # Until 2.1, their numbers differed.
        return None
    if name == "torchvision":
        return Version(f"0.{minor + 15}.{patch}")
    return Version(f"2.{minor}.{patch}")


def beside_torch(environment: Environment, title: str, *words: str) -> Remedy:
    """Advise installing `words`. Of torchvision and the like, it takes the build for this torch."""
    has_companion = any(requirement_name(word) in COMPANIONS for word in words)
    if not has_companion or not environment.torch or _has_pypis_build(environment):
        return Remedy(title, install(environment, *words))
    backend = _backend(environment)
    if backend is None:
        return Remedy(f"{title}, from where your torch came")
    return Remedy(title, install(environment, f"--torch-backend={backend}", *words, installer="uv"))


def newer_torch(environment: Environment, installed: Release) -> Remedy:
    """Advise a later torch for the same GPUs."""
    title = "Update torch"
    wanted = f"torch>{installed}"
    releases = compat.torch_releases()
    newest = releases[-1]
    for build in builds_of(environment, newest):
        is_usable = _is_on_pypi(environment, newest, build) and suits_machine(
            environment, build, None
        )
        if is_usable and _has_pypis_build(environment):
            return Remedy(title, install(environment, wanted))
    backend = _backend(environment)
    if any(later > installed and backend in builds_of(environment, later) for later in releases):
        words = (f"--torch-backend={backend}", wanted)
        return Remedy(title, install(environment, *words, installer="uv"))
    return Remedy(f"{title}, in a build for this machine")


def vendor_first(environment: Environment, remedy: Remedy) -> list[Remedy]:
    """Put the vendor of the installed torch, if it has one, before a remedy that replaces it."""
    torch = environment.torch
    if torch is None or not torch.is_vendors or remedy.command.startswith("conda "):
        return [remedy]
    own = Remedy("Get another build of torch from where yours came, such as another image")
    note = f"That replaces your vendor's build of torch. {remedy.note}"
    return [own, replace(remedy, note=note.strip())]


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
