"""Chooses the versions of the libraries that NVIDIA releases apart from the toolkit, such as cuDNN.

A wheel requires at least the version that it was linked to, and each torch pins one exactly. So
the oldest that serves is linked, or the wheel could not be installed beside torch.
"""

import re
from collections.abc import Sequence

from gpuwheel.core.cell import Platform
from gpuwheel.core.libraries import LATEST, cuda_libraries, split_version
from gpuwheel.core.versions import Release
from gpuwheel.net.uv import as_pins, binaries_for
from gpuwheel.toolchain.store import ToolStore


def requirements(cuda: Release, libraries: Sequence[str]) -> list[str]:
    """`libraries` are as in `cuda-libraries`. The newest version gets a requirement with no bound."""
    versions: dict[str, str] = {}
    for name, version in map(split_version, libraries):
        if cuda_libraries()[name].separate and (version or name not in versions):
            versions[name] = version
    found = []
    for name, version in sorted(versions.items()):
        library = cuda_libraries()[name]
        bound = "" if version == LATEST else version or f">={library.oldest_for(cuda)}"
        if re.fullmatch(r"==[\d.]+", bound):  # 9.13 stands for 9.13.0.50
            bound += ".*"
        found.append(library.package(cuda.major) + bound)
    return found


def resolve(store: ToolStore, platform: Platform, wanted: Sequence[str]) -> list[str]:
    """Return a pin for each of the `requirements`: the lowest version that its bound admits."""
    pins = []
    for requirement in wanted:
        resolution = "lowest" if "=" in requirement else "highest"
        options = [*binaries_for(platform), "--no-deps", f"--resolution={resolution}"]
        pins += as_pins(store.uv.pins([requirement], options))
    return pins
