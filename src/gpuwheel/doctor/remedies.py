"""The ways out: another build of the package, or another torch."""

from collections.abc import Iterator

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.core.gpus import driver_for
from gpuwheel.core.versions import Release, Torch
from gpuwheel.doctor.commands import conda_install, install, line
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.patient import Patient
from gpuwheel.matrix.match import toolkit_for
from gpuwheel.wheels.installed import InstalledPackage
from gpuwheel.wheels.torch_abi import ruling_out


def building(environment: Environment, name: str, installed: InstalledPackage | None) -> Remedy:
    own, torch = installed and _own_source(installed), environment.torch
    source = own or (f"{name}=={installed.version.public}" if installed else name)
    out = f"wheelhouse/{name}-{environment.python.tag}" + (f"-torch{torch.version}" if torch else "")
    words = (source, "--match", environment.executable, *_supposed(environment), "--out", out)
    then = install(environment, wheels_in=out, replacing=name if installed else "")
    note = f"That builds your package index's sdist. If it has none, or another {name}, give a folder or git+URL@TAG."
    command = f"{line(environment, 'gpuwheel', 'build', *words)} && {then}"
    return Remedy("Build it for this environment", command, "" if own else note)


def _supposed(environment: Environment) -> Iterator[str]:
    """The flags that tell `--match` what it cannot see of another machine."""
    if environment.is_supposed and environment.gpus:
        yield f"--arch={','.join(gpu.dotted for gpu in environment.archs)}"
    is_open = environment.is_supposed and not (environment.torch and environment.torch.build.version)
    if is_open and (toolkit := toolkit_for(environment, compat.cuda_series())):
        yield f"--cuda={toolkit}"


def _own_source(package: InstalledPackage) -> str | None:
    """For one that was built from elsewhere than an index."""
    if package.source_folder:
        return str(package.source_folder)
    if isinstance(vcs := package.origin.get("vcs_info"), dict) and vcs.get("vcs") == "git":
        inside = f"#subdirectory={package.origin['subdirectory']}" if "subdirectory" in package.origin else ""
        return f"git+{package.origin.get('url')}@{vcs.get('commit_id')}{inside}"
    return archive if (archive := package.archive) and not archive.endswith(".whl") else None


def rebuilding(patient: Patient) -> Remedy:
    return building(patient.environment, patient.package.name, patient.package)


def reinstalling(patient: Patient) -> Remedy:
    package = patient.package
    source = _own_source(package) or package.archive
    if not source and (package.origin or package.installer == "conda"):  # an index may have a stranger by that name
        return Remedy("Install it again, from where it came")
    words = (*["--editable"] * package.is_editable, source or f"{package.name}=={package.version}")
    return Remedy("Install it again", install(patient.environment, *words, replacing=package.name))


def _another_release(patient: Patient, torch: InstalledTorch, *, needs_newer: bool) -> Iterator[Remedy]:
    package, specifier = patient.package, patient.subject.torch_specifier
    if specifier and not specifier.contains(torch.version):  # as for torchvision, whose releases each pin one
        title, wanted = "Install the release that goes with your torch", package.name
    elif package.origin or package.version.local or package.is_unrepaired:  # no wheel from an index
        return
    elif needs_newer:
        title, wanted = "Try an older release", f"{package.name}<{package.version}"
    else:
        title, wanted = "Try a newer release", f"{package.name}>{package.version}"
    words = (f"--only-binary={package.name}", wanted, f"torch=={torch.listed_version}")
    yield Remedy(title, install(patient.environment, *words))


def for_this_torch(patient: Patient, *, needs_newer: bool = False) -> Iterator[Remedy]:
    """For a package that was built for another. `needs_newer`: it does not say which, but its symbols do."""
    environment, name, torch = patient.environment, patient.package.name, patient.environment.torch
    if torch and not torch.is_vendors and not patient.subject.label.torch:
        yield from _another_release(patient, torch, needs_newer=needs_newer)
        if needs_newer:
            yield Remedy("Update torch", install(environment, f"torch>{torch.release}"))
    yield rebuilding(patient)
    if its_own := its_torch(patient):
        yield its_own
    if patient.package.is_unrepaired and not patient.package.origin:
        words = (
            ("uv", "cache", "clean")
            if patient.package.installer == "uv"
            else (environment.executable, "-m", "pip", "cache", "remove")
        )
        title = "If you compile it with the installer, first make that forget the old build"
        yield Remedy(title, line(environment, *words, name.replace("-", "_")))


def its_torch(patient: Patient) -> Remedy | None:
    """The oldest series that its label, its requirement and its symbols all allow."""
    subject, environment = patient.subject, patient.environment
    if not (subject.label.torch or subject.torch_specifier) or subject.is_for_vendor_torch:
        return None
    fitting = [
        (release, build)
        for release in compat.torch_releases()
        if release.within(subject.label.torch or release)
        if not any(ruling_out(binary, release) for binary in patient.binaries)
        for build in _builds(environment, release)
        if _suits(patient, release, build)
    ]
    if not fitting:
        return None
    oldest = [pair for pair in fitting if pair[0].series == fitting[0][0].series]
    release, build = max(
        oldest, key=lambda pair: (pair[1] == subject.label.accelerator, _is_on_pypi(environment, *pair), pair[0])
    )
    return installing_torch(environment, "Install the torch that it was built for", release, build)


def _suits(patient: Patient, release: Release, build: Accelerator) -> bool:
    facts, specifier = compat.torch_facts(Torch(False, release)), patient.subject.torch_specifier
    users = [binary for binary in patient.binaries if binary.uses_torch]
    is_amd = any(image.arch.gfx for binary in users for image in binary.images)
    return bool(
        facts
        and (not specifier or f"{release}+{build}" in specifier)
        and build.version
        and build.kind == ("rocm" if is_amd else "cuda")
        and all(binary.cuda_major in (None, build.version.major) for binary in users)
        and all(b.torch_cxx11_abi in (None, facts.cxx11_abi(build, patient.environment.platform)) for b in users)
    )


def _builds(environment: Environment, release: Release) -> tuple[Accelerator, ...]:
    facts = compat.torch_facts(Torch(False, release))
    has_python = facts and environment.python in facts.pythons[environment.platform]
    return facts.builds[environment.platform] if facts and has_python else ()


def _is_on_pypi(environment: Environment, release: Release, build: Accelerator) -> bool:
    facts = compat.torch_facts(Torch(False, release))
    return bool(
        facts and environment.platform is Platform.LINUX_X86_64 and build == Accelerator("cuda", facts.pypi_cuda)
    )


def installing_torch(environment: Environment, title: str, release: Release, build: Accelerator) -> Remedy:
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
        if not build.version or (build.kind == "rocm") != (bool(archs) and all(gpu.gfx for gpu in archs)):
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
        if builds := [b for b in _builds(environment, release) if suits(b) and not (torch and b == torch.build)]:
            is_old = any(0 < gpu.number < 75 for gpu in archs)  # PyTorch leaves these out of its newer builds
            usual = [build for build in builds if _is_on_pypi(environment, release, build)]
            return installing_torch(environment, title, release, builds[0] if is_old else (usual or builds)[-1])
    words = ("--torch-backend=auto", "--upgrade-package=torch", "torch")
    return Remedy(title, install(environment, *words, replacing="torch", installer="uv"))
