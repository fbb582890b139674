"""Finds the torches on PyPI beside which a combined wheel would install, but not import."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import CPU, Cell
from gpuwheel.core.versions import Torch
from gpuwheel.matrix.combining import build_name
from gpuwheel.wheels.choice import build_for
from gpuwheel.wheels.combined import Build, Contents


def unserved_torches(builds: Sequence[Build]) -> Iterator[str]:
    """Name each series of torch that a build admits, but whose build on PyPI none of them fits."""
    if not builds:
        return
    platform = builds[0].cell.platform
    unserved = {}
    for release in compat.torch_releases():
        facts = compat.torch_facts(Torch(False, release))
        version = Version(str(release))
        if facts is None or not any(version in build.torch for build in builds):
            continue
        on_pypi = facts.pypi_build(platform)
        if on_pypi == CPU:  # Whoever has a GPU on this platform takes torch from elsewhere.
            continue
        abi = facts.cxx11_abi(on_pypi, platform)
        if not build_for(Contents("", (), builds), version, on_pypi, abi):
            unserved[release.series] = on_pypi
    for series, on_pypi in unserved.items():
        yield f"PyPI's torch {series}, which is for {on_pypi.title}"


def planned_builds(cells: Sequence[Cell]) -> list[Build]:
    """Return the builds that these cells will give, as far as the choice among them goes."""
    builds = []
    for cell in cells:
        facts = compat.torch_facts(cell.torch) if cell.torch else None
        if facts:
            major, minor = facts.release.parts[:2]
            torch = SpecifierSet(f">={facts.release},<{major}.{minor + 1}")
            abi = compat.cxx11_abi(cell)
            builds.append(Build(build_name(cell), cell, "", "", torch, abi, (), "", {}))
    return builds
