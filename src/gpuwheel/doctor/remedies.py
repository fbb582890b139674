"""The ways out through another build or release of the package."""

from collections.abc import Iterator

from gpuwheel.core import compat
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.doctor.commands import install, install_alone, line
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import its_torch
from gpuwheel.matrix.match import toolkit_for
from gpuwheel.wheels.installed import InstalledPackage


def building(environment: Environment, name: str, installed: InstalledPackage | None) -> Remedy:
    own, torch = installed and _own_source(installed), environment.torch
    source = own or (f"{name}=={installed.version.public}" if installed else name)
    out = f"wheelhouse/{name}-{environment.python.tag}" + (
        f"-torch{torch.version}" if torch else ""
    )
    words = (source, "--match", environment.executable, *_supposed(environment), "--out", out)
    then = install(environment, wheels_in=out, replacing=name if installed else "")
    note = f"That builds your package index's sdist. If it has none, or another {name}, give a folder or git+URL@TAG."
    command = f"{line(environment, 'gpuwheel', 'build', *words)} && {then}"
    return Remedy("Build it for this environment", command, "" if own else note)


def _supposed(environment: Environment) -> Iterator[str]:
    """The flags that tell `--match` what it cannot see of another machine."""
    if environment.is_supposed and environment.gpus:
        yield f"--arch={','.join(gpu.dotted for gpu in environment.archs)}"
    is_open = environment.is_supposed and not (
        environment.torch and environment.torch.build.version
    )
    if is_open and (toolkit := toolkit_for(environment, compat.cuda_series())):
        yield f"--cuda={toolkit}"


def _own_source(package: InstalledPackage) -> str | None:
    """For one that was built from elsewhere than an index."""
    if package.source_folder:
        return str(package.source_folder)
    if isinstance(vcs := package.origin.get("vcs_info"), dict) and vcs.get("vcs") == "git":
        inside = (
            f"#subdirectory={package.origin['subdirectory']}"
            if "subdirectory" in package.origin
            else ""
        )
        return f"git+{package.origin.get('url')}@{vcs.get('commit_id')}{inside}"
    return archive if (archive := package.archive) and not archive.endswith(".whl") else None


def rebuilding(examined: ExaminedPackage) -> Remedy:
    return building(examined.environment, examined.package.name, examined.package)


def reinstalling(examined: ExaminedPackage) -> Remedy:
    package = examined.package
    source = _own_source(package) or package.archive
    if not source and (
        package.origin or package.installer == "conda"
    ):  # an index may have a stranger by that name
        return Remedy("Install it again, from where it came")
    words = (*["--editable"] * package.is_editable, source or f"{package.name}=={package.version}")
    return Remedy("Install it again", install_alone(examined.environment, *words))


def _another_release(
    examined: ExaminedPackage, torch: InstalledTorch, *, needs_newer: bool
) -> Iterator[Remedy]:
    package, specifier = examined.package, examined.checked.torch_specifier
    if specifier and not specifier.contains(
        torch.version
    ):  # as for torchvision, whose releases each pin one
        title, wanted = "Install the release that goes with your torch", package.name
    elif package.origin or package.version.local or package.is_unrepaired:  # no wheel from an index
        return
    elif needs_newer:
        title, wanted = "Try an older release", f"{package.name}<{package.version}"
    else:
        title, wanted = "Try a newer release", f"{package.name}>{package.version}"
    words = (f"--only-binary={package.name}", wanted, f"torch=={torch.listed_version}")
    yield Remedy(title, install(examined.environment, *words))


def for_this_torch(examined: ExaminedPackage, *, needs_newer: bool = False) -> Iterator[Remedy]:
    """For a package that was built for another. `needs_newer`: it does not say which, but its symbols do."""
    environment, name, torch = (
        examined.environment,
        examined.package.name,
        examined.environment.torch,
    )
    if torch and not torch.is_vendors and not examined.checked.label.torch:
        yield from _another_release(examined, torch, needs_newer=needs_newer)
        if needs_newer:
            yield Remedy("Update torch", install(environment, f"torch>{torch.release}"))
    yield rebuilding(examined)
    if its_own := its_torch(examined):
        yield its_own
    if examined.package.is_unrepaired and not examined.package.origin:
        words = (
            ("uv", "cache", "clean")
            if examined.package.installer == "uv"
            else (environment.executable, "-m", "pip", "cache", "remove")
        )
        title = "If you compile it with the installer, first make that forget the old build"
        yield Remedy(title, line(environment, *words, name.replace("-", "_")))
