"""Keeps the placeholders of a trial away from every real build and every wheel."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from gpuwheel.build.workspace import Workspace
from gpuwheel.compiler.parts.placeholders import SYMBOL
from gpuwheel.core.errors import GpuwheelError

_BINARY_STARTS = (b"\x7fELF", b"!<ar")
_CHUNK_SIZE = 1 << 20
_LONGER_THAN_A_SYMBOL = 64


def home_for_trial(env: Mapping[str, str], workspace: Workspace) -> dict[str, str]:
    """Return variables for a home and a cache folder whose new entries stay in the workspace.

    They link to what the real ones have, since the build may need its tools and settings there.
    """
    if not env.get("HOME"):
        return {}
    real_home, home = Path(env["HOME"]), workspace.root / "home"
    _link_entries(real_home / ".cache", home / ".cache")
    _link_entries(real_home, home)
    variables = {"HOME": str(home)}
    if env.get("XDG_CACHE_HOME"):
        variables["XDG_CACHE_HOME"] = str(workspace.root / "home-cache")
        _link_entries(Path(env["XDG_CACHE_HOME"]), Path(variables["XDG_CACHE_HOME"]))
    return variables


def _link_entries(real: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        entries = list(real.absolute().iterdir())
    except OSError:
        return
    for entry in entries:
        if not os.path.lexists(folder / entry.name):
            (folder / entry.name).symlink_to(entry)


def remove_placeholders(workspace: Workspace) -> None:
    """Remove what a trial has built, so that `--keep` leaves a tree that can really be built."""
    for parent, _, names in os.walk(workspace.root):
        for name in names:
            path = Path(parent, name)
            if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
                continue
            with path.open("rb") as file:
                has_placeholder = _has_placeholder(file)
            if has_placeholder:
                path.unlink()


def require_no_placeholders(wheel: Path) -> None:
    """Raise if a binary of the wheel was linked from a placeholder. No waiver allows that."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if _has_placeholder(file):
                    raise GpuwheelError(
                        f"{name} holds an empty object from a trial or from `--part`",
                        "The project has kept it outside its build folder, such as in a cache of "
                        "its own. Remove that copy. Set the project's switch, so that no trial "
                        "is needed.",
                    )


def _has_placeholder(file: IO[bytes]) -> bool:
    data = file.read(len(_BINARY_STARTS[0]))
    if data not in _BINARY_STARTS:
        return False
    while chunk := file.read(_CHUNK_SIZE):
        data = data[-_LONGER_THAN_A_SYMBOL:] + chunk
        if SYMBOL.search(data):
            return True
    return False
