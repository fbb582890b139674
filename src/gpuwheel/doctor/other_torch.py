"""The way out through another torch: the one for a package, or the one for a machine."""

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
    """The oldest series that its label, its requirement and its symbols all allow."""
    checked, environment = examined.checked, examined.environment
    if not (checked.label.torch or checked.torch_specifier) or checked.is_for_vendor_torch:
        return None
    fitting = [
        (release, build)
        for release in compat.torch_releases()
        if release.within(checked.label.torch or release)
        if not any(ruling_out(binary, release) for binary in examined.binaries)
        for build in _builds(environment, release)
        if _suits(examined, release, build)
    ]
    if not fitting:
        return None
    oldest = [pair for pair in fitting if pair[0].series == fitting[0][0].series]
    release, build = max(
        oldest,
        key=lambda pair: (
            pair[1] == checked.label.accelerator,
            _is_on_pypi(environment, *pair),
            pair[0],
        ),
    )
    return _installing(environment, "Install the torch that it was built for", release, build)


def _suits(examined: ExaminedPackage, release: Release, build: Accelerator) -> bool:
    facts, specifier = compat.torch_facts(Torch(False, release)), examined.checked.torch_specifier
    users = [binary for binary in examined.binaries if binary.uses_torch]
    is_amd = any(image.arch.gfx for binary in users for image in binary.images)
    return bool(
        facts
        and (not specifier or f"{release}+{build}" in specifier)
        and build.version
        and build.kind == ("rocm" if is_amd else "cuda")
        and all(binary.cuda_major in (None, build.version.major) for binary in users)
        and all(
            b.torch_cxx11_abi in (None, facts.cxx11_abi(build, examined.environment.platform))
            for b in users
        )
    )


def _builds(environment: Environment, release: Release) -> tuple[Accelerator, ...]:
    facts = compat.torch_facts(Torch(False, release))
    has_python = facts and environment.python in facts.pythons[environment.platform]
    return facts.builds[environment.platform] if facts and has_python else ()


def _is_on_pypi(environment: Environment, release: Release, build: Accelerator) -> bool:
    facts = compat.torch_facts(Torch(False, release))
    if facts is None or environment.platform is not Platform.LINUX_X86_64:
        return False
    return facts.is_on_pypi(build, environment.platform, environment.python)


def _installing(
    environment: Environment, title: str, release: Release, build: Accelerator
) -> Remedy:
    """uv knows where PyTorch's index is."""
    if environment.torch and environment.torch.is_condas and build.kind == "cuda" and build.version:
        specs = (f"pytorch-gpu={release}", f"cuda-version={build.version.major}")
        return Remedy(title, conda_install(environment, *specs))
    replacing = "torch" if environment.torch and environment.torch.release == release else ""
    if _is_on_pypi(environment, release, build):
        return Remedy(title, install(environment, f"torch=={release}", replacing=replacing))
    words = (f"--torch-backend={build}", f"torch=={release}")
    return Remedy(title, install(environment, *words, replacing=replacing, installer="uv"))


def torch_for_this_machine(environment: Environment, cuda_major: int | None = None) -> Remedy:
    """Another build of the same release if one suits the driver and the GPUs, or else whichever uv finds.

    uv sees only the machine that it runs on, so for another the nearest release that suits is named.
    """
    title, torch, archs = "Install a torch for this machine", environment.torch, environment.archs

    def suits(build: Accelerator) -> bool:
        if not build.version or (build.kind == "rocm") != (
            bool(archs) and all(gpu.gfx for gpu in archs)
        ):
            return False
        facts, driver = compat.cuda_facts(build.version), environment.driver_branch
        return build.kind == "rocm" or bool(
            facts
            and cuda_major in (None, build.version.major)
            and driver_for(Release((build.version.major,))) <= (driver or 10**6)
            and all(gpu in facts.archs for gpu in archs if not gpu.gfx)
        )

    releases = [torch.release] if torch else []
    if torch and environment.is_supposed:
        known = sorted({release.series: release for release in compat.torch_releases()}.values())
        releases += sorted(known, key=lambda other: abs(other.parts[1] - torch.release.parts[1]))
    for release in releases:
        if builds := [
            b
            for b in _builds(environment, release)
            if suits(b) and not (torch and b == torch.build)
        ]:
            is_old = any(
                0 < gpu.number < 75 for gpu in archs
            )  # PyTorch leaves these out of its newer builds
            usual = [build for build in builds if _is_on_pypi(environment, release, build)]
            return _installing(
                environment, title, release, builds[0] if is_old else (usual or builds)[-1]
            )
    words = ("--torch-backend=auto", "--upgrade-package=torch", "torch")
    return Remedy(title, install(environment, *words, replacing="torch", installer="uv"))
