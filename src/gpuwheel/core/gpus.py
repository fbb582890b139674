"""Looks up GPUs and drivers in data/gpus.toml."""

import re
from functools import cache, lru_cache

from gpuwheel.core.arch import Arch
from gpuwheel.core.compat import read_data
from gpuwheel.core.versions import Release

ZSTD_DRIVER = 550  # older drivers reject zstd-compressed code as an invalid image


@cache
def known_gpus() -> dict[Arch, list[str]]:
    """Return the names of the GPUs of each architecture, the best-known first."""
    return {Arch.parse(arch): names for arch, names in read_data("gpus")["gpus"].items()}


def gpu_title(gpu: Arch, name: str = "") -> str:
    """Return a text such as "sm_90 (H100)". Without `name`, it takes the best-known such GPU."""
    if not name:
        name = known_gpus().get(Arch(gpu.gfx, gpu.number), [gpu.long_name])[0]
    if name == gpu.long_name:
        return name
    return f"{gpu.long_name} ({name})"


def parse_gpu(text: str) -> Arch:
    """Read an architecture, or a name such as H100. A GPU has no suffix."""

    def bare(name: str) -> str:
        model = re.sub(r"[ -](sxm\d?|pcie|nvl|hbm\w+|\d+ ?gb)\b", "", name.lower())
        return re.sub(r"nvidia|amd|geforce|tesla|instinct|radeon|\W", "", model)

    for gpu, names in known_gpus().items():
        if bare(text) in map(bare, names):
            return gpu
    try:
        arch = Arch.parse(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a GPU such as 9.0, sm_120, gfx942 or H100") from None
    return Arch(arch.gfx, arch.number)


@cache
def _drivers() -> dict[Release, int]:
    return {
        Release.parse(toolkit): entry["driver"]
        for toolkit, entry in read_data("gpus")["toolkits"].items()
    }


def driver_for(toolkit: Release) -> int:
    """Return the driver branch that came with `toolkit`.

    For a toolkit that the data lacks, return the lowest branch that it could be.
    """
    drivers = _drivers()
    series = Release((*toolkit.parts, 0)[:2])
    older = max((driver for other, driver in drivers.items() if other <= series), default=0)
    if series in drivers:
        return older
    return older + 1


def parse_driver(text: str) -> int:
    """Read 580 or 580.65.06, or the CUDA version that nvidia-smi shows beside it."""
    match = re.fullmatch(r"r?(\d{2,4})((?:\.\d{1,4})*)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a driver version such as 580")
    major = int(match[1])
    if major >= 100:
        return major
    return driver_for(Release.parse(match[1] + match[2]))


@lru_cache(100)
def toolkit_of_ptx(major: int, minor: int) -> Release:
    """Return the first toolkit that knows this PTX version."""
    for toolkit, entry in read_data("gpus")["toolkits"].items():
        if entry["ptx"] == f"{major}.{minor}":
            return Release.parse(toolkit)
    # Beyond the data, the two go up in step: PTX 8.7 is CUDA 12.8, and PTX 9.0 is CUDA 13.0.
    if major == 8:
        return Release((12, minor + 1))
    return Release((major + 4, minor))
