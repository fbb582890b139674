"""Fetches the list of symbols that a released torch exports, without installing it."""

import json
import zipfile
from pathlib import Path

import zstandard
from packaging.version import Version

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Python, Torch
from gpuwheel.net.http import open_remote
from gpuwheel.net.uv import Package, Uv, binaries_for
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.index import TorchIndex, index_url, torch_requirement
from gpuwheel.wheels.torch_abi import TorchLibraries, read_torch
from gpuwheel.wheels.view import Damaged

_FILE = "symbols.json.zst"


def find_torch(
    uv: Uv, torch: Torch, build: Accelerator, platform: Platform, index: str | None = None
) -> Package:
    """Find its wheel for some Python, on which its C++ symbols do not depend."""
    facts = compat.torch_facts(torch)
    python = max(facts.pythons[platform] - facts.pythons_not_on_pypi) if facts else Python(13)
    target = [f"--python-version={python.release}", *binaries_for(platform)]
    source = TorchIndex(uv, index_url(uv, torch, build, platform, index), platform, target)
    return source.wheels(uv.pins([torch_requirement(torch)], ["--no-deps", *source.options]))[0]


def read_remote_torch(package: Package, only: str = "") -> TorchLibraries:
    try:
        with open_remote(package.url) as file, zipfile.ZipFile(file) as wheel:
            if libraries := read_torch(wheel, only):
                return libraries
    except (zipfile.BadZipFile, Damaged) as error:
        raise GpuwheelError(f"cannot read the wheel of {package.pin}: {error}") from None
    raise GpuwheelError(f"the wheel of {package.pin} holds no torch")


def provide_torch_libraries(
    store: ToolStore, torch: Torch, build: Accelerator, platform: Platform, index: str | None
) -> TorchLibraries:
    def install(folder: Path) -> list[str]:
        found = read_remote_torch(package := find_torch(store.uv, torch, build, platform, index))
        data = [
            str(found.version),
            {name: sorted(symbols) for name, symbols in found.exports.items()},
            found.cuda_major,
        ]
        (folder / _FILE).write_bytes(zstandard.compress(json.dumps(data).encode()))
        return [package.pin]

    facts = compat.torch_facts(torch)
    tool = store.provide(
        f"symbols of torch {torch} {build}", [facts and facts.release, platform, index], install
    )
    version, exports, cuda_major = json.loads(
        zstandard.decompress((tool.folder / _FILE).read_bytes())
    )
    return TorchLibraries(
        Version(version), {name: frozenset(names) for name, names in exports.items()}, cuda_major
    )
