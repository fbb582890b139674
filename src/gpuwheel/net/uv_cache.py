"""Lists what uv's cache holds, and makes a temporary cache in place of a read-only one.

uv must be able to write to a cache even to read from it.
"""

import atexit
import os
import shutil
import stat
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree, tree_size

# The uv of the cache's owner may still be writing to folders whose names start like this.
_UNFINISHED = (".tmp", "builds-v")
_LARGEST_COPIED = 300_000_000  # This is more than a build requirement, and less than a torch.

_lock = threading.Lock()
_made: dict[Path | None, Path] = {}


def cached_packages(cache: Path) -> set[str]:
    """Return the names of the packages that are unpacked in `cache`. uv cannot list them."""
    folders = cache.glob("archive-v*/*/*.dist-info")
    return {canonicalize_name(folder.name.partition("-")[0]) for folder in folders}


def temporary_cache(original: Path | None = None) -> Path:
    """Return a cache that lasts until gpuwheel exits.

    With `original`, it has all of that cache's contents, but may not accept a new wheel: unpacked
    wheels are slow to copy, so their folder is linked where possible.
    """
    with _lock:
        if original not in _made:
            folder = Path(tempfile.mkdtemp(prefix="gpuwheel-uv-cache-"))
            atexit.register(remove_tree, folder)
            if original:
                _fill(folder, original)
            _made[original] = folder
        return _made[original]


def _fill(copy: Path, folder: Path) -> None:
    """Mirror `folder` in `copy`, leaving out what this user may not read."""
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        for path in folder.iterdir():
            target = copy / path.name
            if path.name.startswith(_UNFINISHED) or not os.access(path, os.R_OK):
                continue
            if path.is_symlink():
                target.symlink_to(path.readlink())
            elif path.name.startswith("archive-v"):
                _share_wheels(target, path)
            elif folder.name == "gpuwheel-sdists":
                SYSTEM.link(target, path)
            elif path.is_dir():
                target.mkdir()
                _fill(target, path)
            else:
                shutil.copy2(path, target)
                target.chmod(target.stat().st_mode | stat.S_IWUSR)


def _share_wheels(copy: Path, archives: Path) -> None:
    """Link the folder of unpacked wheels, or copy the small ones if it is write-protected.

    After `chmod -R a-w` a link does not work: uv installs RECORD with its mode, and then edits it.
    """
    if archives.stat().st_mode & stat.S_IWUSR:
        SYSTEM.link(copy, archives)
        return
    copy.mkdir()
    for wheel in archives.iterdir():
        if tree_size(wheel) <= _LARGEST_COPIED:
            shutil.copytree(wheel, copy / wheel.name)
            for path in (copy / wheel.name, *(copy / wheel.name).rglob("*")):
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
