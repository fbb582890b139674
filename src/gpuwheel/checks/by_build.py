"""Runs the rules on a combined wheel: some on the whole file, and the others on each build."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuwheel.checks.gpu_support import supports
from gpuwheel.checks.rule import Finding, Rule
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch, Targets
from gpuwheel.core.cell import Cell
from gpuwheel.wheels.combined import Build, Contents, wheel_of
from gpuwheel.wheels.wheel import Wheel

_MOST_NAMED = 3  # A finding of every build counts them, if there are more than this.
_PLAIN_TORCH = re.compile(r"torch(?![\w.-])[^;]*", re.IGNORECASE)  # It has no marker.


def findings_by_build(
    checked: WheelUnderCheck, contents: Contents, rules: Iterable[Rule]
) -> list[Finding]:
    """Return the findings in a combined wheel. One that several builds share is given once."""
    builds = {build.name: _under_check(checked, contents, build) for build in contents.builds}
    found = []
    for rule in rules:
        if rule.is_for_whole_file:
            found += rule.findings(checked)
            continue
        owners: dict[Finding, list[str]] = {}
        for name, build in builds.items():
            for finding in rule.findings(build):
                owners.setdefault(finding, []).append(name)
        for finding, names in owners.items():
            message = f"{_title(names, len(builds))}: {finding.message}"
            found.append(replace(finding, message=message))
    return found


def _under_check(checked: WheelUnderCheck, contents: Contents, build: Build) -> WheelUnderCheck:
    """Return one build with its own label, under the tags that installers see.

    It requires the torches that the loader takes it for, whatever its labelled wheel required.
    """
    requires = [line for line in build.requires if not _PLAIN_TORCH.fullmatch(line)]
    as_loaded = replace(build, requires=[*requires, f"torch{build.torch}"])
    wheel = wheel_of(checked.wheel, contents, as_loaded)
    name = replace(checked.wheel.name, version=wheel.name.version)
    wheel = replace(wheel, name=name)
    expectations = _expectations_of(build, contents, checked.expectations)
    if not expectations.targets_were_asked_for:
        expectations = replace(expectations, cell=_without_unbuilt(build.cell, wheel))
    return WheelUnderCheck(wheel, expectations)


def _without_unbuilt(cell: Cell, wheel: Wheel) -> Cell:
    """Return the cell without the architectures that the project chose not to build."""
    checked = WheelUnderCheck(wheel)
    archs = [arch for arch in cell.targets.archs if supports(checked, Arch(arch.gfx, arch.number))]
    return replace(cell, targets=Targets.of(archs, cell.targets.ptx))


def _expectations_of(build: Build, contents: Contents, whole: Expectations) -> Expectations:
    # The caller knows whether the architectures were asked for only of the cell that it names.
    were_asked_for = whole.targets_were_asked_for and whole.cell == build.cell
    own = replace(whole, cell=build.cell, targets_were_asked_for=were_asked_for)
    if whole.choice and whole.choice.build == build:
        return own
    if whole.choice:  # The other builds are never loaded on the machine that the user describes.
        return replace(own, gpus=(), driver=None, torch=None, clashes=())
    gpus = [gpu for gpu in whole.gpus if build in _builds_meant_for(gpu, contents)]
    return replace(own, gpus=gpus, torch=None, clashes=())


def _builds_meant_for(gpu: Arch, contents: Contents) -> Sequence[Build]:
    """Return the builds for this GPU's vendor, or all of them if there is none."""
    kind = "rocm" if gpu.gfx else "cuda"
    builds = [build for build in contents.builds if build.cell.accelerator.kind == kind]
    return builds or contents.builds


def _title(names: Sequence[str], total: int) -> str:
    if len(names) == total and total > _MOST_NAMED:
        return f"all {total} builds"
    return ", ".join(names)
