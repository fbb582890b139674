"""Tells which build of a combined wheel its loader takes, with the loader's own code."""

from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuwheel.core.cell import CPU, Accelerator
from gpuwheel.wheels.combined import Build, Contents
from gpuwheel.wheels.loader.choosing import Torch, choose


def build_for(
    contents: Contents, version: Version, accelerator: Accelerator, cxx11_abi: bool | None
) -> Build | None:
    """Return the build that is loaded beside this torch, if one fits."""
    torch = Torch(str(version), accelerator.kind, str(accelerator.version or ""), cxx11_abi)
    rows = [conditions_of(build) for build in contents.builds]
    chosen = choose(rows, torch)
    return contents.builds[rows.index(chosen)] if chosen else None


def torch_build_of(build: Build) -> Accelerator:
    """Return the build of torch that goes with a build."""
    if build.cell.accelerator == CPU:
        return CPU
    return build.cell.torch_build or build.cell.accelerator


def conditions_of(build: Build) -> dict[str, Any]:
    """Return what the loader chooses a build by."""
    accelerator = torch_build_of(build)
    below = _bounds(build.torch, "<")
    return {
        "name": build.name,
        "oldest": max(_bounds(build.torch, ">="), default=(0, 0, 0)),
        "below": min(below, default=None),
        "except": _bounds(build.torch, "!="),
        "kind": accelerator.kind,
        "toolkit": accelerator.version.parts[:2] if accelerator.version else (),
        "cxx11_abi": build.cxx11_abi,
    }


def _bounds(specifiers: SpecifierSet, operator: str) -> list[tuple[int, ...]]:
    """Return the versions that follow an operator. A build's own specifier has no wildcard."""
    versions = []
    for specifier in specifiers:
        if specifier.operator == operator and "*" not in specifier.version:
            versions.append((*Version(specifier.version).release, 0, 0)[:3])
    return sorted(versions)
