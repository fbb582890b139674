"""Installs conda packages for another platform than this machine's.

Usage: python foreign_conda.py CACHE SUBDIR PREFIX SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler
from rattler.package.build_string import BuildString

SYSTEMS = {"win-64": {"__win": "10"}, "linux-aarch64": {"__unix": "0", "__linux": "5", "__glibc": "2.28"}}


async def main(cache, subdir, prefix, *specs):
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), BuildString("0"))
        for name, version in SYSTEMS[subdir].items()
    ]
    gateway, platform = rattler.Gateway(cache_dir=Path(cache, "repodata")), rattler.Subdir(subdir)
    records = await rattler.solve(
        ["conda-forge"], specs, gateway, [platform, rattler.Subdir("noarch")], virtual_packages=system
    )
    await rattler.install(records, prefix, Path(cache, "packages"), platform=platform, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash an orderly shutdown
