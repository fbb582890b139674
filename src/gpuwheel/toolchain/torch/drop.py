"""Removes each torch after its last use, for a machine that has no room for all of them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, UsageError
from gpuwheel.core.files import is_writable
from gpuwheel.net.network import is_offline
from gpuwheel.net.uv_cache import cached_packages
from gpuwheel.toolchain.store import ToolStore
from gpuwheel.toolchain.torch.install import torch_title

_VARIABLE = "GPUWHEEL_DROP_TORCHES"
# These are the large packages that a torch requires.
_GPU_PACKAGE = re.compile(r"(nvidia|cuda|rocm)-.*|(pytorch-)?triton(-rocm)?")


def drops_torches() -> bool:
    """Whether GPUWHEEL_DROP_TORCHES asks for each torch to be removed after its last use."""
    text = os.environ.get(_VARIABLE, "")
    word = text.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    if word in ("", "0", "false", "no", "off"):
        return False
    raise UsageError(f"{_VARIABLE} takes 1 or 0, not {text!r}")


def drop_torch(store: ToolStore, cell: Cell, remaining: Iterable[Cell]) -> None:
    """Remove the torch that `cell` was built or tested with, if GPUWHEEL_DROP_TORCHES is set.

    Call this when the cell's environments have been deleted, since they hold links to the same
    files. `remaining` has this run's other cells that are running or still to come. The torch stays
    if one of them has the same torch and Python. NVIDIA's packages and triton stay if one of them
    has the same torch for any Python.

    uv forgets a package in all of its versions. That harms no environment, but it means a second
    download unless the cells of one torch come one after another.

    A torch that another run builds against is left alone, and so is everything offline.
    """
    if not drops_torches() or not cell.torch or is_offline() or not is_writable(store.root):
        return
    pythons_to_come = set()
    for other in remaining:
        if (other.torch, other.torch_build) == (cell.torch, cell.torch_build):
            pythons_to_come.add(other.python)
    if cell.python in pythons_to_come:
        return

    store.remove_unless_held(torch_title(cell))
    names = ["torch"]
    if not pythons_to_come:
        names += sorted(filter(_GPU_PACKAGE.fullmatch, cached_packages(store.uv.cache)))
    # uv waits for the other users of its cache, and fails after five minutes. That must not end
    # the run, and the next call removes what this one leaves.
    with suppress(CommandError):
        store.uv.run(["cache", "clean", "--quiet", *names], "removing torch from uv's cache")
