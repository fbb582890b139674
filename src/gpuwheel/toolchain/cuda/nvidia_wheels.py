"""Installs NVIDIA's packages from PyPI, and makes them usable for compiling and linking."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.cell import Platform
from gpuwheel.net.uv import as_pins, binaries_for
from gpuwheel.toolchain.store import ToolStore


def install(
    store: ToolStore,
    platform: Platform,
    folder: Path,
    requirements: Sequence[str],
    *,
    dependencies: bool = True,
) -> list[str]:
    """Unpack the wheels into `folder`, and return their pins."""
    machine = binaries_for(platform)
    options = machine if dependencies else [*machine, "--no-deps"]
    pins = as_pins(store.uv.pins(requirements, options))
    store.uv.install_into(folder, pins, machine)
    return pins


def link_into(toolkit: Path, folder: Path) -> None:
    """Make the headers and libraries of the wheels in `folder` part of `toolkit`."""
    # Some libraries have a folder of their own below `nvidia`.
    for part in ("include", "lib"):
        for path in list(folder.glob(f"nvidia/*/{part}/*")):
            link = toolkit / part / path.name
            if not link.exists():
                link.symlink_to(path)
    # Wheels cannot hold the unversioned links that the linker's -l needs.
    for library in sorted((toolkit / "lib").glob("*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)
