"""Turns the wheel that the backend built into one that can be published."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from gpuwheel.build import requirements
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.numpy_requirement import check_numpy_allowed, numpy_requirement
from gpuwheel.build.repair import linux, windows
from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.core.tree import remove_tree
from gpuwheel.matrix.labels import render_build_number, spell_label
from gpuwheel.wheels import archive, metadata
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary


def finish(build_env: BuildEnv, raw: Path, log: Path) -> Path:
    """Return a copy of `raw` that is stripped, repaired, labelled and has its true requirements."""
    cell, project = build_env.cell, build_env.run.project
    folder = build_env.workspace.root / "wheel"
    name = WheelName.parse(raw.name)
    archive.unpack(raw, folder)
    repair = windows.repair if cell.platform is Platform.WIN_AMD64 else linux.repair
    name, binaries = repair(build_env, folder, name, log)

    version = project.version or name.version
    values = {**build_env.values, "version": version.public}
    label = spell_label(cell, project.settings, values)
    version = labelled(version, label.lower())
    build_number = render_build_number(cell, project.settings, values) or name.build
    name = replace(name, version=version, spelling=_spell(version, label), build=build_number)
    if not build_env.settings.manylinux and name.platform.startswith("manylinux"):
        name = replace(name, platform=str(cell.platform))

    metadata.stamp(folder, name, _requirements(build_env, folder, binaries, values))
    wheel = build_env.workspace.root / str(name)
    archive.pack(folder, wheel, epoch=project.epoch)
    remove_tree(folder)
    return wheel


def labelled(version: Version, label: str) -> Version:
    """Return `version` with `label`, after any local version that the project already has."""
    if not label or f".{label}." in f".{version.local}.":
        return version
    separator = "." if version.local else "+"
    return Version(f"{version}{separator}{label}")


def _spell(version: Version, label: str) -> str:
    """Return `version` as text, with any capitals of `label`, which it holds in lower case."""
    if not label:
        return str(version)
    before, _, after = str(version).rpartition(label.lower())
    return before + label + after


def _supplied_by_torch(build_env: BuildEnv, cuda_major: int) -> list[str]:
    """Return the NVIDIA packages that a wheel need not require, since torch supplies them."""
    torch = build_env.cell_tools.torch
    if not torch:
        return []
    packages = list(torch.packages)
    # On Windows, torch bundles the libraries and requires no package for them.
    for name in build_env.cell_tools.torch_libraries:
        library = cuda_library_of(name)
        if library and name.endswith(".dll"):
            packages.append(library.package(cuda_major))
    # A vendor's torch gets them in the vendor's own way.
    if build_env.cell.vendor_torch:
        for library in cuda_libraries().values():
            if library.with_torch:
                packages.append(library.package(cuda_major))
    return packages


def _requirements(
    build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], values: dict[str, str]
) -> list[Requirement]:
    """Return the requirements of the project, of its binaries and of the settings, merged."""
    cell = build_env.cell
    torch, cuda = build_env.cell_tools.torch, build_env.cell_tools.cuda
    derived = []
    on_torch = None
    if torch:
        targets = build_env.session.tally.torch_targets
        target = requirements.stable_target(cell, build_env.run.project.settings, targets)
        on_torch = requirements.torch_requirement(cell, torch.version, binaries, target)
    if on_torch:
        derived.append(on_torch)
    configured = [Requirement(template.render(values)) for template in build_env.settings.requires]
    own = metadata.read_requirements(folder)
    if cuda:
        supplied = []
        if any(each.name.lower() == "torch" for each in (*derived, *own, *configured)):
            supplied = _supplied_by_torch(build_env, cuda.version.major)
        derived += requirements.nvidia_requirements(cuda, binaries, supplied)

    on_numpy = numpy_requirement(build_env, binaries)
    if on_numpy:
        derived.append(on_numpy)
        check_numpy_allowed(requirements.merge(own, [], configured), on_numpy, cell.python)
    if torch and on_torch and on_torch.specifier:
        requirements.check_torch_allowed(requirements.merge(own, [], configured), torch.version)
    return requirements.merge(own, derived, configured)
