"""Installs conda-forge packages."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import require_writable
from gpuwheel.core.host import Command
from gpuwheel.net.network import run_fetching
from gpuwheel.toolchain.store import ToolStore

SUBDIRS = {
    Platform.LINUX_X86_64: "linux-64",
    Platform.LINUX_AARCH64: "linux-aarch64",
    Platform.WIN_AMD64: "win-64",
}


class PackageUnavailable(GpuwheelError):
    """conda-forge has no such packages."""


def native_root(prefix: Path, platform: Platform) -> Path:
    """Where the packages in `prefix` have their bin, include and lib."""
    return prefix / "Library" if platform is Platform.WIN_AMD64 else prefix


def install_packages(
    store: ToolStore, prefix: Path, specs: Sequence[str], *, dependencies: bool = True
) -> list[str]:
    """Install `specs` into `prefix`, and return an exact pin for each package."""
    specs = [
        re.sub(r"^([^= ]+)=([^= ]+)=([^= ]+)$", r"\1 ==\2 \3", spec) for spec in specs
    ]  # as rattler reads a pin
    return _ask(store, "install", specs, prefix=str(prefix), dependencies=dependencies)


def dependencies_of(store: ToolStore, spec: str) -> list[str]:
    return _ask(store, "dependencies", [spec])


def _ask(store: ToolStore, action: str, specs: Sequence[str], **arguments: object) -> list[str]:
    require_writable(
        store.root / "conda", "Let GPUWHEEL_TOOLS_DIR name a folder that you can write to."
    )
    request = {
        "action": action,
        "specs": list(specs),
        "cache": str(store.root / "conda"),
        **arguments,
    }
    worker = Path(__file__).with_name("worker.py")
    command = Command([sys.executable, "-P", worker], stdin=json.dumps(request).encode())
    reply = json.loads(run_fetching(store.host, command, f"fetching {specs[0]} from conda-forge"))
    if "unavailable" in reply:
        raise PackageUnavailable(
            f"conda-forge cannot supply {', '.join(specs)}", reply["unavailable"]
        )
    return [str(item) for item in reply["result"]]
