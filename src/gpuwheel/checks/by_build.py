"""Runs the rules on a combined wheel: some on the whole file, and the others on each build."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuwheel.checks.rule import Finding, Rule
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.arch import Arch
from gpuwheel.wheels.combined import Build, Contents, wheel_of

_MOST_NAMED = 3  # A finding of every build counts them, if there are more than this.


def findings_by_build(
    checked: WheelUnderCheck, contents: Contents, rules: Iterable[Rule]
) -> list[Finding]:
    """Return the findings in a combined wheel. One that several builds share is given once."""
    builds = {build.name: build_under_check(checked, contents, build) for build in contents.builds}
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


def build_under_check(
    checked: WheelUnderCheck, contents: Contents, build: Build
) -> WheelUnderCheck:
    """Return one build with its own label, under the tags that installers see."""
    wheel = wheel_of(checked.wheel, contents, build)
    name = replace(checked.wheel.name, version=wheel.name.version)
    expectations = _expectations_of(build, contents, checked.expectations)
    return WheelUnderCheck(replace(wheel, name=name), expectations)


def _expectations_of(build: Build, contents: Contents, whole: Expectations) -> Expectations:
    # The caller knows whether the architectures were asked for only of the cell that it names.
    were_asked_for = whole.targets_were_asked_for and whole.cell == build.cell
    own = replace(whole, cell=build.cell, targets_were_asked_for=were_asked_for)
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
