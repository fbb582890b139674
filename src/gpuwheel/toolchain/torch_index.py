"""Where a build of torch is to be had, and how it is asked for."""

import re

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Torch
from gpuwheel.sources.uv import Uv


def torch_requirement(torch: Torch) -> str:
    if not torch.nightly:
        return f"torch=={torch.release}" + (".*" if torch.release == torch.release.series else "")
    if torch.date:
        return f"torch=={torch}"
    return f"torch>={compat.torch_releases()[-1]}.dev0"


def index_options(uv: Uv, torch: Torch, build: Accelerator, platform: Platform, configured: str | None) -> list[str]:
    url = index_url(uv, torch, build, platform, configured)
    return [f"--index={url}"] if url else []


def index_url(uv: Uv, torch: Torch, build: Accelerator, platform: Platform, configured: str | None) -> str | None:
    """Return the configured index; else None where PyPI has that build; else PyTorch's index."""
    facts = compat.torch_facts(torch)
    on_pypi = facts and build == facts.pypi_build(platform)
    return configured or (None if on_pypi and not torch.nightly else _pytorch_index(uv, torch, build))


def _pytorch_index(uv: Uv, torch: Torch, build: Accelerator) -> str:
    """uv knows where PyTorch's index is, but neither its nightly part nor builds newer than itself."""
    listing = uv.run(
        ["pip", "compile", "--quiet", "--no-deps", "--torch-backend=cpu", "--emit-index-annotation", "in"],
        f"reaching PyTorch's index, which has the {build} build of torch (or set `torch-index`),",
        files={"in": ["torch"]},
    )
    if not (match := re.search(r"# from (\S+)/cpu\b", listing)):
        raise GpuwheelError("uv does not say where PyTorch's index is", "Set `torch-index`.")
    return f"{match[1]}{'/nightly' * torch.nightly}/{build}"
