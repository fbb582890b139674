"""Runs auditwheel or delvewheel on an unpacked wheel, although they take only packed ones."""

from collections.abc import Callable
from pathlib import Path

from gpuwheel.core.tree import remove_tree
from gpuwheel.wheels import archive
from gpuwheel.wheels.archive import WheelName


def through_tool(folder: Path, name: WheelName, tool: Callable[[Path, Path], None]) -> WheelName:
    """Replace the unpacked wheel in `folder` with what `tool` makes of it, and return its name.

    `tool` is given a packed wheel, and a folder to write the repaired one to.
    """
    unrepaired = folder.with_name(str(name))
    out = folder.with_name("repaired")
    archive.pack(folder, unrepaired, compress=False)
    tool(unrepaired, out)
    (repaired,) = out.iterdir()
    remove_tree(folder)
    archive.unpack(repaired, folder)
    unrepaired.unlink()
    remove_tree(out)
    return WheelName.parse(repaired.name)
