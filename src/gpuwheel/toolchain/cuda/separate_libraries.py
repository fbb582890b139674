"""Chooses the versions of the libraries that NVIDIA releases apart from the toolkit, such as cuDNN.

A wheel requires at least the version that it was linked to, and each torch pins one exactly. So the
oldest usable version is linked. Otherwise the wheel could not be installed beside torch.
"""

import re
from collections.abc import Sequence

from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import LATEST, cuda_libraries, split_version
from gpuwheel.core.versions import Release
from gpuwheel.net.uv import as_pins, binaries_for
from gpuwheel.toolchain.store import ToolStore


def requirements(cuda: Release, libraries: Sequence[str]) -> list[str]:
    """Return a requirement for each separate library among the entries of `cuda-libraries`.

    An entry that asks for the latest version gets a requirement with no bound.
    """
    versions: dict[str, str] = {}
    for name, version in map(split_version, libraries):
        if cuda_libraries()[name].separate and (version or name not in versions):
            versions[name] = version
    found = []
    for name, version in sorted(versions.items()):
        library = cuda_libraries()[name]
        if version == LATEST:
            bound = ""
        elif not version:
            bound = f">={library.oldest_for(cuda)}"
        elif re.fullmatch(r"==[\d.]+", version):
            bound = f"{version}.*"  # Someone who writes 9.13 means 9.13.0.50.
        else:
            bound = version
        found.append(library.package(cuda.major) + bound)
    return found


def resolve(store: ToolStore, platform: Platform, wanted: Sequence[str]) -> list[str]:
    """Pin each requirement to the lowest version that it allows, or the latest if it allows all."""
    pins = []
    for requirement in wanted:
        resolution = "lowest" if "=" in requirement else "highest"
        options = [*binaries_for(platform), "--no-deps", f"--resolution={resolution}"]
        pins += as_pins(store.uv.pins([requirement], options))
    return pins
