"""Writes torch_symbols.toml from the libc10_cuda of each torch release on the package index.

It downloads about a megabyte of each.
"""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core import compat
from gpuwheel.core.cell import Accelerator, Platform
from gpuwheel.core.versions import Release, Torch
from gpuwheel.hosts.local import LocalHost
from gpuwheel.net.uv import Uv
from gpuwheel.toolchain.torch.libraries import find_torch, read_remote_torch

DATA = (
    Path(__file__).resolve().parents[1]
    / "src"
    / "gpuwheel"
    / "core"
    / "data"
    / "torch_symbols.toml"
)
HEADING = """\
# The functions of c10::cuda that only some torch versions have, under the range of those
# versions. Nearly every CUDA extension imports a few.
# Written by scripts/refresh_torch_symbols.py.
"""


def table(exports: Mapping[Release, frozenset[str]]) -> str:
    """Find the range of versions that has each symbol, which may be too wide but never too narrow.

    Symbols that depend on the C++ ABI are left out.
    """
    series = sorted({release.series for release in exports})
    by_range = defaultdict(list)
    for symbol in sorted(frozenset().union(*exports.values())):
        if (
            symbol.startswith(("_ZN3c104cuda", "_ZNK3c104cuda"))
            and "Ss" not in symbol
            and "cxx11" not in symbol
        ):
            first, *_, last = sorted(
                [release.series for release in exports if symbol in exports[release]] * 2
            )
            bounds = [f">={first}"] * (first > series[0]) + [f"<={last}"] * (last < series[-1])
            by_range[",".join(bounds)].append(f'"{symbol}"')
    lines = [
        f'"{bounds}" = [{", ".join(symbols)}]\n'
        for bounds, symbols in sorted(by_range.items())
        if bounds
    ]
    return HEADING + "".join(lines)


def _exports(uv: Uv, release: Release) -> frozenset[str]:
    facts = compat.torch_facts(torch := Torch(False, release))
    assert facts is not None
    package = find_torch(uv, torch, Accelerator("cuda", facts.pypi_cuda), Platform.LINUX_X86_64)
    return read_remote_torch(package, only="libc10_cuda").exports["libc10_cuda.so"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        uv = Uv(LocalHost(), Path(cache))
        DATA.write_text(
            table({release: _exports(uv, release) for release in compat.torch_releases()})
        )
