"""Remedies that rebuild or reinstall a package, or install another release of it."""

import re
from collections.abc import Iterator

from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.environment import Environment, InstalledTorch
from gpuwheel.doctor.commands import install, install_alone, line, usual_installer, uv
from gpuwheel.doctor.diagnosis import Remedy
from gpuwheel.doctor.examined_package import ExaminedPackage
from gpuwheel.doctor.other_torch import (
    COMPANIONS,
    beside_torch,
    its_torch,
    newer_torch,
    released_with,
)
from gpuwheel.matrix.match import toolkit_for
from gpuwheel.wheels.installed import InstalledPackage

_LABEL_OF_PYTORCH = re.compile(r"cpu|cu\d+|rocm[\d.]+")
_FOR_YOUR_TORCH = "Install the release that goes with your torch"


def building(environment: Environment, name: str, installed: InstalledPackage | None) -> Remedy:
    """Advise building a wheel with `gpuwheel build --match`, and installing it."""
    source = _own_source(installed) if installed else None
    note = ""
    if not source:
        source = f"{name}=={installed.version.public}" if installed else name
        note = (
            "That builds your package index's sdist. "
            f"If it has none, or another {name}, give a folder or git+URL@TAG."
        )
    elif installed and installed.is_editable:
        note = (
            "That replaces the editable install with a wheel, which your edits will not reach. "
            "To keep it editable, compile it again in its folder instead."
        )
    out = f"wheelhouse/{name}-{environment.python.tag}"
    if environment.torch:
        out += f"-torch{environment.torch.version}"
    words = (source, "--match", environment.executable, *_supposed(environment), "--out", out)
    # For a project that publishes to PyPI, the folder would also get a twin of the wheel.
    build = line(environment, "gpuwheel", "build", *words, "--set", "publish=[]")
    then = install(environment, wheels_in=out, replacing=name if installed else "")
    return Remedy("Build it for this environment", f"{build} && {then}", note)


def _supposed(environment: Environment) -> Iterator[str]:
    """Yield the flags that tell `--match` what it cannot see of another machine."""
    if not environment.is_supposed:
        return
    if environment.gpus:
        yield f"--arch={','.join(gpu.dotted for gpu in environment.archs)}"
    torch_decides_cuda = environment.torch and environment.torch.build.version
    if not torch_decides_cuda:
        toolkit = toolkit_for(environment, compat.cuda_series())
        if toolkit:
            yield f"--cuda={toolkit}"


def _own_source(package: InstalledPackage) -> str | None:
    """Return the folder, git URL or sdist that the package was built from, if not an index's."""
    if package.source_folder:
        return str(package.source_folder)
    vcs = package.origin.get("vcs_info")
    if isinstance(vcs, dict) and vcs.get("vcs") == "git":
        url = f"git+{package.origin.get('url')}@{vcs.get('commit_id')}"
        if "subdirectory" in package.origin:
            url += f"#subdirectory={package.origin['subdirectory']}"
        return url
    archive = package.archive
    if archive and not archive.endswith(".whl"):
        return archive
    return None


def rebuilding(examined: ExaminedPackage) -> Remedy:
    """Advise building the examined package for this environment."""
    return building(examined.environment, examined.package.name, examined.package)


def rebuilding_unless_torch(examined: ExaminedPackage) -> list[Remedy]:
    """Advise a build, but not of torch, which has no sdist."""
    return [] if examined.is_torch else [rebuilding(examined)]


def reinstalling(
    environment: Environment, package: InstalledPackage, *, avoids_cache: bool = False
) -> Remedy:
    """Advise installing the same version of a package again, from the same place."""
    source = _own_source(package) or package.archive
    if not source and (package.origin or package.installer == "conda"):
        # It did not come from an index, where another project may have the same name.
        return Remedy("Install it again, from where it came")
    words = [source or f"{package.name}=={package.version}"]
    if package.is_editable:
        words.insert(0, "--editable")
    note = ""
    label = package.version.local
    if label and not source:
        if _is_from_pytorch(package) and usual_installer(environment) == "uv":
            words.insert(0, f"--torch-backend={label}")
        else:
            note = f"Add the --index-url or --find-links that {package} came from."
    elif package.is_unrepaired and not (source or "").endswith(".whl"):
        note = f"That may compile {package.name}, so add the flags that you installed it with."
    command = install_alone(environment, package.name, *words, avoids_cache=avoids_cache)
    return Remedy("Install it again", command, note)


def _is_from_pytorch(package: InstalledPackage) -> bool:
    """Whether it is a release from one of PyTorch's own indexes."""
    if package.name not in ("torch", *COMPANIONS) or package.origin:
        return False
    has_label = _LABEL_OF_PYTORCH.fullmatch(package.version.local or "")
    return bool(has_label) and not package.version.is_prerelease


def is_from_an_index(package: InstalledPackage) -> bool:
    """Whether it came as a wheel from an index, which may have other releases of it."""
    # Some of PyTorch's own wheels on PyPI have a plain linux tag inside.
    is_built_here = package.is_unrepaired and package.name not in COMPANIONS
    is_local = package.origin or package.version.local or is_built_here
    return not is_local and package.installer != "conda"


def _another_release(
    examined: ExaminedPackage, torch: InstalledTorch, *, needs_newer: bool
) -> Iterator[Remedy]:
    """Advise another release of the package, if an index may have one for this torch."""
    package = examined.package
    if not is_from_an_index(package) and not _is_from_pytorch(package):
        return  # A package of that name in the index may be a stranger's.
    specifier = examined.checked.torch_specifier
    if specifier and not specifier.contains(torch.version):
        # Each release may pin one torch, as those of torchvision do.
        title = _FOR_YOUR_TORCH
        wanted = package.name
    elif needs_newer:
        title = "Try an older release"
        wanted = f"{package.name}<{package.version.public}"
    else:
        title = "Try a newer release"
        wanted = f"{package.name}>{package.version.public}"
    yield beside_torch(examined.environment, title, f"--only-binary={package.name}", wanted)


def _matching_companion(examined: ExaminedPackage, torch: InstalledTorch) -> Remedy | None:
    """Advise the torchvision or torchaudio that came with this torch.

    Their later releases may require no version of torch, and yet not load with an older one.
    """
    package = examined.package
    version = released_with(package.name, torch.release)
    if version is None or not (is_from_an_index(package) or _is_from_pytorch(package)):
        return None
    specifier = examined.checked.torch_specifier
    allows_torch = specifier is None or specifier.contains(torch.version)
    if allows_torch and Version(package.version.public) <= version:
        return None  # An installer would keep the one that is there.
    words = (f"--only-binary={package.name}", f"{package.name}<={version}")
    return beside_torch(examined.environment, _FOR_YOUR_TORCH, *words)


def for_this_torch(examined: ExaminedPackage, *, needs_newer: bool = False) -> Iterator[Remedy]:
    """Yield the remedies for a package that was built for another torch, the best one first.

    `needs_newer` means that the package's binaries need a newer torch, though it does not say so.
    """
    environment = examined.environment
    torch = environment.torch
    if torch and not torch.is_vendors and not examined.checked.label.torch:
        companion = _matching_companion(examined, torch)
        if companion:  # It has no sdist, so no build is advised.
            yield companion
            other_torch = its_torch(examined)
            if other_torch:
                yield other_torch
            return
        yield from _another_release(examined, torch, needs_newer=needs_newer)
        if needs_newer:
            yield newer_torch(environment, torch.release)
    yield from rebuilding_or_its_torch(examined)


def rebuilding_or_its_torch(examined: ExaminedPackage) -> Iterator[Remedy]:
    """Yield the remedies for a package of which no other release is likely to fit this torch."""
    yield rebuilding(examined)
    other_torch = its_torch(examined)
    if other_torch:
        yield other_torch
    if examined.package.is_unrepaired and not examined.package.origin:
        yield _clearing_the_cache(examined)


def _clearing_the_cache(examined: ExaminedPackage) -> Remedy:
    """Advise removing the wheel that the installer built earlier, which it would use again."""
    environment = examined.environment
    name = examined.package.name.replace("-", "_")
    if examined.package.installer == "uv":
        command = line(environment, uv(), "cache", "clean", name)
    else:
        command = line(environment, environment.executable, "-m", "pip", "cache", "remove", name)
    title = "If you compile it with the installer, first make that forget the old build"
    return Remedy(title, command)
