"""Turns the backend's wheel into one that can be shipped: stripped, repaired, labelled and with true requirements."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from gpuwheel.build import requirements
from gpuwheel.build.build_env import Bench
from gpuwheel.build.numpy_requirement import check_numpy_allowed, numpy_requirement
from gpuwheel.build.repair import linux, windows
from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import cuda_libraries, cuda_library_of
from gpuwheel.core.tree import remove_tree
from gpuwheel.matrix.labels import render_build_number, spell_label
from gpuwheel.wheels import archive, metadata
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.binary import Binary


def finish(bench: Bench, raw: Path, log: Path) -> Path:
    folder = bench.workspace.root / "wheel"
    name = WheelName.parse(raw.name)
    archive.unpack(raw, folder)
    repair = windows.repair if bench.cell.platform is Platform.WIN_AMD64 else linux.repair
    name, binaries = repair(bench, folder, name, log)

    version = bench.run.version or name.version
    values = {**bench.values, "version": version.public}
    label = spell_label(bench.cell, bench.run.settings, values)
    version = labelled(version, label.lower())
    if not bench.settings.manylinux and name.platform.startswith("manylinux"):
        name = replace(name, platform=str(bench.cell.platform))
    name = replace(
        name,
        version=version,
        spelling=_spell(version, label),
        build=render_build_number(bench.cell, bench.run.settings, values) or name.build,
    )
    metadata.stamp(folder, name, _requirements(bench, folder, binaries, values))
    archive.pack(folder, wheel := bench.workspace.root / str(name), epoch=bench.run.epoch)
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


def _from_torch(bench: Bench, cuda_major: int) -> list[str]:
    """The packages that torch requires, and those whose libraries it has otherwise: on Windows, or as a vendor's."""
    own = [*filter(None, (cuda_library_of(name) for name in bench.kit.torch_libraries if name.endswith(".dll")))]
    own += [library for library in cuda_libraries().values() if library.with_torch and bench.cell.vendor_torch]
    return [*bench.kit.torch.packages, *(library.package(cuda_major) for library in own)] if bench.kit.torch else []


def _requirements(bench: Bench, folder: Path, binaries: Sequence[Binary], values: dict[str, str]) -> list[Requirement]:
    torch, cuda = bench.kit.torch, bench.kit.cuda
    target = requirements.stable_target(bench.cell, bench.run.settings, bench.session.tally.torch_targets)
    pin = requirements.torch_requirement(bench.cell, torch.version, binaries, target) if torch else None
    derived = [pin] if pin else []
    if cuda:
        derived += requirements.nvidia_requirements(cuda, binaries, _from_torch(bench, cuda.version.major))
    configured = [Requirement(template.render(values)) for template in bench.settings.requires]
    own = metadata.read_requirements(folder)
    if numpy := numpy_requirement(bench, binaries):
        derived.append(numpy)
        check_numpy_allowed(requirements.merge(own, [], configured), numpy, bench.cell.python)
    merged = requirements.merge(own, derived, configured)
    if torch and pin and pin.specifier:
        requirements.check_torch_allowed(merged, torch.version)
    return merged
