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
    """Find a wheel of this torch for any Python, since its C++ symbols are the same for all."""
    facts = compat.torch_facts(torch)
    python = max(facts.pythons[platform] - facts.pythons_not_on_pypi) if facts else Python(13)
    target = [f"--python-version={python.release}", *binaries_for(platform)]
    source = TorchIndex(uv, index_url(uv, torch, build, platform, index), platform, target)
    versions = uv.pins([torch_requirement(torch)], ["--no-deps", *source.options])
    return source.wheels(versions)[0]


def read_remote_torch(package: Package, only: str = "") -> TorchLibraries:
    """Read the symbols out of a remote wheel of torch. `only` is as for `read_torch`."""
    try:
        with open_remote(package.url) as file, zipfile.ZipFile(file) as wheel:
            libraries = read_torch(wheel, only)
    except (zipfile.BadZipFile, Damaged) as error:
        raise GpuwheelError(f"cannot read the wheel of {package.pin}: {error}") from None
    if not libraries:
        raise GpuwheelError(f"the wheel of {package.pin} holds no torch")
    return libraries


def provide_torch_libraries(
    store: ToolStore, torch: Torch, build: Accelerator, platform: Platform, index: str | None
) -> TorchLibraries:
    """Return the symbols of a released torch, which the store keeps after the first download."""

    def install(folder: Path) -> list[str]:
        package = find_torch(store.uv, torch, build, platform, index)
        _save(read_remote_torch(package), folder / _FILE)
        return [package.pin]

    facts = compat.torch_facts(torch)
    release = facts.release if facts else None
    tool = store.provide(f"symbols of torch {torch} {build}", [release, platform, index], install)
    return _load(tool.folder / _FILE)


def _save(libraries: TorchLibraries, file: Path) -> None:
    exports = {name: sorted(symbols) for name, symbols in libraries.exports.items()}
    text = json.dumps([str(libraries.version), exports, libraries.cuda_major])
    file.write_bytes(zstandard.compress(text.encode()))


def _load(file: Path) -> TorchLibraries:
    version, lists, cuda_major = json.loads(zstandard.decompress(file.read_bytes()))
    exports = {name: frozenset(symbols) for name, symbols in lists.items()}
    return TorchLibraries(Version(version), exports, cuda_major)
