"""Copies and removes folders, so that no build touches the user's own."""

import os
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.system import SYSTEM

_CACHE_NAMES = {"__pycache__", ".tox", ".nox", ".eggs"}
_CACHE_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private"}


def copy_tree(
    source: Path,
    target: Path,
    *,
    without: Collection[Path] = (),
    leftovers: bool = True,
    repositories: bool = True,
) -> None:
    """Copy `source` into `target` as writable files from which no link leads back out.

    With `leftovers` false, environments, caches and build folders stay behind: a build system would
    take their objects as up to date, or pack another Python's modules into the wheel.
    With `repositories` false, so does everything named `.git`.
    """

    def copy(path: Path, copied: Path, ancestors: tuple[Path, ...]) -> None:
        # Path.resolve raises for a loop of links.
        real = Path(os.path.realpath(path)) if path.is_symlink() or path.is_dir() else path
        if path.name == ".git" and not repositories:
            return
        if path in without or (not leftovers and ancestors and is_leftover(path)):
            return
        if path.is_symlink() and (real.is_relative_to(source) or not real.exists()):
            _clear(copied)
            if real.is_relative_to(source):
                copied.symlink_to(os.path.relpath(target / real.relative_to(source), copied.parent))
                shutil.copystat(path, copied, follow_symlinks=False)  # git goes by its time
        elif path.is_dir():
            if not any(ancestor.is_relative_to(real) for ancestor in ancestors):
                copied.mkdir(parents=True, exist_ok=True)
                for child in path.iterdir():
                    copy(child, copied / child.name, (*ancestors, real))
        elif path.is_file():
            _copy_file(real, copied)

    copy(source, target, ())


def refresh_copy(source: Path, target: Path, manifest: Path) -> None:
    """Bring an earlier copy up to date, keeping the files that were made in it.

    The file `manifest` remembers what was copied, so that deleted sources go too.
    """
    files = [os.fsencode(path.relative_to(source)) for path in source.rglob("*") if _is_leaf(path)]
    earlier = manifest.read_bytes().split(b"\0") if manifest.is_file() else []
    for name in set(earlier) - {b"", *files}:
        _clear(target / os.fsdecode(name))
    copy_tree(source, target)
    manifest.write_bytes(b"\0".join(files))


def _is_leaf(path: Path) -> bool:
    return path.is_symlink() or not path.is_dir()


def _clear(path: Path) -> None:
    """Remove what an earlier copy left under this name, which may have been a folder then."""
    if not _is_leaf(path):
        remove_tree(path)
    path.unlink(missing_ok=True)


def _copy_file(path: Path, copied: Path) -> None:
    _clear(copied)
    # Git's objects are large and never rewritten, so they are linked. They are also read-only, and
    # removing a link must not have to change that.
    is_git_object = ".git" in copied.parts and "objects" in copied.parts[-3:]
    if is_git_object and SYSTEM.removes_read_only_files:
        with suppress(OSError):
            copied.hardlink_to(path)
            return
    shutil.copy2(path, copied)
    copied.chmod(copied.stat().st_mode | stat.S_IWUSR)


def is_leftover(path: Path) -> bool:
    """Whether `path` is an environment, a cache or a build folder, and so no source."""
    if not path.is_dir():
        return False
    if path.name in _CACHE_NAMES:
        return True
    names = {child.name for child in path.iterdir()}
    if names & {"CMakeLists.txt", "meson.build"}:  # sources, even after a build in place
        return False
    by_setuptools = path.name == "build" and any(
        name.startswith(("temp.", "lib.", "bdist.")) for name in names
    )
    return by_setuptools or bool(names & _CACHE_MARKS)


def tree_size(folder: Path) -> int:
    """Return the bytes in `folder`. A file with several hard links there counts once."""
    sizes: dict[int, int] = {}
    pending = [str(folder)]
    while pending:
        with (
            suppress(OSError),
            os.scandir(pending.pop()) as entries,
        ):  # another run may be removing it
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.inode() not in sizes:  # most of a tool is links into a package cache
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_size
    return sum(sizes.values())


def remove_link(path: Path) -> None:
    """Undo `SYSTEM.link`, whichever way it linked."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        remove_tree(path)


def remove_tree(folder: Path) -> None:
    """Remove `folder` if it is there, read-only parts included."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, children, files in os.walk(folder):
            in_the_way = children if SYSTEM.removes_read_only_files else children + files
            for child in (Path(parent, name) for name in in_the_way):
                if not child.is_symlink():
                    with suppress(OSError):
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
