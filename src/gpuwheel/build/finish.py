"""Turns the backend's wheel into one that can be shipped: stripped, repaired, labelled and with true requirements."""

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
    folder = build_env.workspace.root / "wheel"
    name = WheelName.parse(raw.name)
    archive.unpack(raw, folder)
    repair = windows.repair if build_env.cell.platform is Platform.WIN_AMD64 else linux.repair
    name, binaries = repair(build_env, folder, name, log)

    version = build_env.run.project.version or name.version
    values = {**build_env.values, "version": version.public}
    label = spell_label(build_env.cell, build_env.run.project.settings, values)
    version = labelled(version, label.lower())
    if not build_env.settings.manylinux and name.platform.startswith("manylinux"):
        name = replace(name, platform=str(build_env.cell.platform))
    name = replace(
        name,
        version=version,
        spelling=_spell(version, label),
        build=render_build_number(build_env.cell, build_env.run.project.settings, values)
        or name.build,
    )
    metadata.stamp(folder, name, _requirements(build_env, folder, binaries, values))
    archive.pack(
        folder, wheel := build_env.workspace.root / str(name), epoch=build_env.run.project.epoch
    )
    remove_tree(folder)
    return wheel


def labelled(version: Version, label: str) -> Version:
    """Add `label`, keeping a local part that the project already has."""
    if not label or f".{label}." in f".{version.local}.":
        return version
    return Version(f"{version}{'.' if version.local else '+'}{label}")


def _spell(version: Version, label: str) -> str:
    """Write out `version`, which holds `label` in lower case, with the label's own letters."""
    if not label:
        return str(version)
    before, _, after = str(version).rpartition(label.lower())
    return before + label + after


def _from_torch(build_env: BuildEnv, cuda_major: int) -> list[str]:
    """The packages that torch requires, and those whose libraries it has otherwise: on Windows, or as a vendor's."""
    own = [
        *filter(
            None,
            (
                cuda_library_of(name)
                for name in build_env.cell_tools.torch_libraries
                if name.endswith(".dll")
            ),
        )
    ]
    own += [
        library
        for library in cuda_libraries().values()
        if library.with_torch and build_env.cell.vendor_torch
    ]
    return (
        [*build_env.cell_tools.torch.packages, *(library.package(cuda_major) for library in own)]
        if build_env.cell_tools.torch
        else []
    )


def _requirements(
    build_env: BuildEnv, folder: Path, binaries: Sequence[Binary], values: dict[str, str]
) -> list[Requirement]:
    torch, cuda = build_env.cell_tools.torch, build_env.cell_tools.cuda
    target = requirements.stable_target(
        build_env.cell, build_env.run.project.settings, build_env.session.tally.torch_targets
    )
    pin = (
        requirements.torch_requirement(build_env.cell, torch.version, binaries, target)
        if torch
        else None
    )
    derived = [pin] if pin else []
    if cuda:
        derived += requirements.nvidia_requirements(
            cuda, binaries, _from_torch(build_env, cuda.version.major)
        )
    configured = [Requirement(template.render(values)) for template in build_env.settings.requires]
    own = metadata.read_requirements(folder)
    if numpy := numpy_requirement(build_env, binaries):
        derived.append(numpy)
        check_numpy_allowed(requirements.merge(own, [], configured), numpy, build_env.cell.python)
    merged = requirements.merge(own, derived, configured)
    if torch and pin and pin.specifier:
        requirements.check_torch_allowed(merged, torch.version)
    return merged
