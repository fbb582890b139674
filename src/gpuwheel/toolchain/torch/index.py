"""Finds the package index that has a build of torch, and spells the requirement for it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python, Torch
from gpuwheel.net.http import read_page
from gpuwheel.net.links import links_on
from gpuwheel.net.uv import Package, Uv, as_pins


@dataclass(frozen=True)
class TorchIndex:
    """The index of one build of torch, which is searched before PyPI."""

    uv: Uv
    url: str | None  # It is None if PyPI has that build.
    platform: Platform
    target: Sequence[str | Path]  # These options tell uv which Python and machine are meant.

    @property
    def options(self) -> list[str | Path]:
        if self.url:
            return [*self.target, f"--index={self.url}"]
        return list(self.target)

    def wheels(self, versions: Mapping[str, str]) -> list[Package]:
        """Find a wheel of each package, for any Python, without downloading it.

        Many of PyTorch's links have no hash, and uv would download such a file just to resolve it.
        """
        found, elsewhere = [], {}
        for name, version in versions.items():
            url = self._link_to(name, Version(version))
            if url:
                found.append(Package(name, version, url, sha256=""))
            else:
                elsewhere[name] = version
        if elsewhere:
            found += self.uv.resolve(as_pins(elsewhere), ["--no-deps", *self.options])
        return found

    def _link_to(self, name: str, version: Version) -> str | None:
        if not (self.url and self.url.startswith(("http:", "https:"))):
            return None
        try:
            address, page = read_page(f"{self.url.rstrip('/')}/{name}/")
        except GpuwheelError:  # Either PyPI has the package, or only uv has the credentials.
            return None
        for link in links_on(page.decode(errors="replace"), address):
            if _is_wheel_of(link.file, version, self.platform):
                return link.url
        return None


def _is_wheel_of(file: str, version: Version, platform: Platform) -> bool:
    try:
        _, own_version, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename:
        return False
    fitting = rf"any|{platform}|manylinux\w+_{platform.machine}"
    return own_version == version and any(re.fullmatch(fitting, tag.platform) for tag in tags)


def torch_requirement(torch: Torch) -> str:
    if not torch.nightly:
        if torch.release == torch.release.series:
            return f"torch=={torch.release}.*"
        return f"torch=={torch.release}"
    if torch.date:
        return f"torch=={torch}"
    return f"torch>={compat.torch_releases()[-1]}.dev0"


def index_url(
    uv: Uv,
    torch: Torch,
    build: Accelerator,
    platform: Platform,
    configured: str | None,
    python: Python | None = None,
) -> str | None:
    """Return the index to take this torch from, or None for PyPI. A configured index wins."""
    if configured:
        return configured
    facts = compat.torch_facts(torch)
    if facts and not torch.nightly and facts.is_on_pypi(build, platform, python):
        return None
    return _pytorch_index(uv, torch, build)


def _pytorch_index(uv: Uv, torch: Torch, build: Accelerator) -> str:
    """Return the address of PyTorch's index for this build.

    uv knows the index's address, but neither its nightly part nor builds that are newer than uv.
    So uv is asked for the CPU build, and the end of the address is replaced.
    """
    options = ["--quiet", "--no-deps", "--torch-backend=cpu", "--emit-index-annotation"]
    listing = uv.run(
        ["pip", "compile", *options, "in"],
        f"reaching PyTorch's index, which has the {build} build of torch (or set `torch-index`),",
        files={"in": ["torch"]},
    )
    match = re.search(r"# from (\S+)/cpu\b", listing)
    if not match:
        raise GpuwheelError("uv does not say where PyTorch's index is", "Set `torch-index`.")
    if torch.nightly:
        return f"{match[1]}/nightly/{build}"
    return f"{match[1]}/{build}"
