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
_PIN = re.compile(r"^([^= ]+)=([^= ]+)=([^= ]+)$")


class PackageUnavailable(GpuwheelError):
    """conda-forge has no such packages."""


def native_root(prefix: Path, platform: Platform) -> Path:
    """Return the folder in which the packages in `prefix` have their bin, include and lib."""
    return prefix / "Library" if platform is Platform.WIN_AMD64 else prefix


def install_packages(
    store: ToolStore, prefix: Path, specs: Sequence[str], *, dependencies: bool = True
) -> list[str]:
    """Install `specs` into `prefix`, and return an exact pin for each package."""
    # rattler needs a pin to be spelled `name ==version build`.
    specs = [_PIN.sub(r"\1 ==\2 \3", spec) for spec in specs]
    return _run_worker(store, "install", specs, prefix=str(prefix), dependencies=dependencies)


def dependencies_of(store: ToolStore, spec: str) -> list[str]:
    """Return the specs on which the newest package that matches `spec` depends."""
    return _run_worker(store, "dependencies", [spec])


def _run_worker(
    store: ToolStore, action: str, specs: Sequence[str], **arguments: object
) -> list[str]:
    cache = store.root / "conda"
    require_writable(cache, "Let GPUWHEEL_TOOLS_DIR name a folder that you can write to.")
    request = {"action": action, "specs": list(specs), "cache": str(cache), **arguments}
    worker = Path(__file__).with_name("worker.py")
    command = Command([sys.executable, "-P", worker], stdin=json.dumps(request).encode())
    reply = json.loads(run_fetching(store.host, command, f"fetching {specs[0]} from conda-forge"))
    if "unavailable" in reply:
        message = f"conda-forge cannot supply {', '.join(specs)}"
        raise PackageUnavailable(message, reply["unavailable"])
    return [str(item) for item in reply["result"]]
