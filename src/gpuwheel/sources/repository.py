"""Gives a copy of the source git repositories of its own, which answer as the user's do.

Version tools ask git for the nearest tag, and whether the tree is dirty. Each work tree in the copy
therefore gets a plain `.git` folder with the same HEAD, refs and index, however the original is
laid out (see gitrepository-layout). Nothing in it lets git write to the user's repository.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.host import Command, Host, Result, run_checked
from gpuwheel.core.tree import copy_tree
from gpuwheel.sources import git

_SHARED_BY_WORKTREES = (
    "config",
    "refs",
    "packed-refs",
    "reftable",
    "shallow",
    "info/attributes",
    "info/exclude",
    "info/grafts",
)
_OWN_TO_A_WORKTREE = (
    "HEAD",
    "logs/HEAD",
    "index",
    "sharedindex.*",
    "config.worktree",
    "info/sparse-checkout",
)
# Added to the end of the configuration, where it wins. A copy keeps a file's size and mtime but not
# its inode, and `git diff-index` would report every file as changed.
_CONFIGURATION = """
[core]
bare = false
worktree = ..
fsmonitor = false
checkStat = minimal
trustctime = false
longpaths = true
"""
_EXACT_STAT = ("-c", "core.checkStat=default", "-c", "core.trustctime=true")


@dataclass(frozen=True)
class _Layout:
    """Where the repository of one work tree is."""

    own: Path
    common: Path  # differs from `own` for a linked worktree


def top_of(folder: Path) -> Path:
    """Return the top of the work tree that `folder` lies in, or `folder` if there is none."""
    for candidate in (folder, *folder.parents):
        if _layout_of(candidate):
            # As git does, distrust a stranger's repository: its configuration can run programs.
            trusted = {folder.stat().st_uid, os.getuid() if hasattr(os, "getuid") else 0}
            owners = {candidate.stat().st_uid, (candidate / ".git").stat().st_uid}
            return candidate if owners <= trusted else folder
    return folder


def copy_repositories(host: Host, original: Path, copy: Path, source: Path) -> None:
    """Add a repository to each folder in `copy` that has one in `original`.

    `source` is the part of `original` that was copied.
    """
    copied: list[tuple[Path, _Layout]] = []
    stores: dict[Path, Path] = {}
    for parent, _, _ in list(os.walk(copy)):
        folder = Path(parent).relative_to(copy)
        if layout := _layout_of(original / folder):
            target = copy / folder / ".git"
            _copy_state(layout, target)
            # History from outside the source may be that of a huge repository, so it is borrowed.
            may_borrow = not folder.parts
            for store in _object_stores(layout.common / "objects"):
                if may_borrow and not store.is_relative_to(source):
                    _add_alternate(target, str(store))
                elif store in stores:
                    _add_alternate(target, os.path.relpath(stores[store], target / "objects"))
                else:
                    copy_tree(store, target / "objects", without=[store / "info"])
                    stores[store] = target / "objects"
            copied.append((folder, layout))
    if not shutil.which("git"):
        return
    for folder, layout in reversed(copied):  # a dirty submodule makes its parent dirty
        if layout.own != layout.common and (layout.common / "reftable").is_dir():
            _copy_reftable_head(host, layout.own, copy / folder / ".git")
        _match_status(host, original / folder, copy / folder)


def commit_of(host: Host, copy: Path) -> str | None:
    """Return the commit that is checked out, if `copy` is the top of a repository that has one."""
    if not shutil.which("git") or not (copy / ".git").is_dir():
        return None
    result = _git(host, copy, "rev-parse", "--verify", "HEAD")
    return None if result.status else result.stdout.decode().strip()


def ref_of(host: Host, copy: Path) -> str | None:
    """Return the branch that is checked out, or else a tag of the commit."""
    for question in (("branch", "--show-current"), ("describe", "--tags", "--exact-match")):
        name = os.fsdecode(_git(host, copy, *question).stdout).strip()
        if name:
            return name
    return None


def _layout_of(work_tree: Path) -> _Layout | None:
    """git is not asked, since it refuses a folder of another owner."""
    own = work_tree / ".git"
    try:
        if own.is_file():
            own = work_tree / _first_line(own).removeprefix("gitdir: ")
        common = own
        if (own / "commondir").is_file():
            common = own / _first_line(own / "commondir")
        if (own / "HEAD").is_file() and (common / "objects").is_dir():
            return _Layout(own.resolve(), common.resolve())
    except OSError:  # such as a folder that this user may not read
        pass
    return None


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).partition("\n")[0].removesuffix("\r")


def _object_stores(objects: Path) -> Iterator[Path]:
    """Yield this folder of objects and those that it borrows from, as after `clone --reference`."""
    stores = [objects.resolve()]
    for store in stores:
        yield store
        alternates = store / "info" / "alternates"
        if alternates.is_file():
            for line in os.fsdecode(alternates.read_bytes()).splitlines():
                other = (store / line).resolve()
                if other.is_dir() and other not in stores:
                    stores.append(other)


def _append(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        stream.write(os.fsencode(text))


def _add_alternate(repository: Path, store: str) -> None:
    _append(repository / "objects" / "info" / "alternates", f"{store}\n")


def _copy_state(layout: _Layout, target: Path) -> None:
    """Copy the refs, the index and the configuration."""
    for name in ("objects", "refs", "info", "logs"):
        (target / name).mkdir(parents=True)
    parts = ((layout.common, _SHARED_BY_WORKTREES), (layout.own, _OWN_TO_A_WORKTREE))
    for folder, patterns in parts:
        for pattern in patterns:
            for path in folder.glob(pattern):
                copy_tree(path.resolve(), target / path.relative_to(folder))
    _append(target / "config", _CONFIGURATION)
    if (target / "config.worktree").is_file():
        _append(target / "config.worktree", _CONFIGURATION)


def _copy_reftable_head(host: Host, own: Path, target: Path) -> None:
    """With reftables, a linked worktree's HEAD is in a table of its own, and not in the file."""

    def run(repository: Path, *arguments: str) -> str:
        command = Command(["git", f"--git-dir={repository}", *arguments], target, git.environment())
        return run_checked(host, command, "copying the repository").strip()

    if branch := run(own, "branch", "--show-current"):
        run(target, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    else:
        run(target, "update-ref", "--no-deref", "HEAD", run(own, "rev-parse", "HEAD"))


def _match_status(host: Host, original: Path, copy: Path) -> None:
    """Make git report just those files as changed that the user has changed.

    The copy lacks some tracked files, and has files in place of links that lead out of the source.
    """
    by_user = _changed(host, copy, f"--work-tree={original}", *_EXACT_STAT)
    in_copy = _changed(host, copy)
    for name in by_user - in_copy:  # edited, with the size and mtime that it had before
        if (copy / name).is_file() and not (copy / name).is_symlink():
            (copy / name).touch()
    if by_copying := in_copy - by_user:
        _hide(host, copy, by_copying)


def _changed(host: Host, copy: Path, *options: str) -> set[str]:
    """Return the tracked files that differ from the copy's index. Only that index is written to."""
    _git(host, copy, *options, "update-index", "-q", "--unmerged", "--refresh")
    listing = _git(host, copy, *options, "diff-files", "--name-only", "-z").stdout
    return {os.fsdecode(name) for name in listing.split(b"\0") if name}


def _hide(host: Host, copy: Path, names: Collection[str]) -> None:
    listing = b"".join(os.fsencode(name) + b"\0" for name in names)
    # A sparse checkout drops the second mark from files that exist. But only with that mark does
    # git take a missing .gitignore from the index.
    for mark in ("--assume-unchanged", "--skip-worktree"):
        _git(host, copy, "update-index", mark, "-z", "--stdin", stdin=listing)
    for name in names:
        if (copy / name).is_dir():  # it was a link, so what it holds is not tracked
            _append(copy / ".git" / "info" / "exclude", f"\n/{name}/\n")


def _git(host: Host, copy: Path, *arguments: str, stdin: bytes = b"") -> Result:
    """A repository that git cannot read is no failure here, since the project may never ask git."""
    argv = ["git", f"--git-dir={copy / '.git'}", "-c", f"core.hooksPath={os.devnull}", *arguments]
    return host.run(Command(argv, copy, git.environment(), stdin))
