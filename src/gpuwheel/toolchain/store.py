"""The folder of downloaded tools, shared by cells and by concurrent runs."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import digest_of, is_writable, replacing, require_space, require_writable
from gpuwheel.core.host import Host
from gpuwheel.core.tree import remove_tree, tree_size
from gpuwheel.hosts.locks import delete_unless_held, hold, lock_with_commands
from gpuwheel.net.network import require_network
from gpuwheel.net.uv import Uv

# Part of every tool's name. Raise it when a recipe changes what it puts into a tool's folder.
_RECIPES = 1

GB = 10**9


@dataclass(frozen=True)
class Installed:
    folder: Path
    pins: tuple[str, ...]


@dataclass(frozen=True)
class ToolStore:
    root: Path
    host: Host
    announce: Callable[[str], None] = lambda _title: None  # told what is about to be fetched
    locked: Mapping[str, Sequence[str]] = field(default_factory=dict)  # pins to replay, by tool

    @property
    def uv(self) -> Uv:
        return Uv(self.host, self.root / "uv")

    def provide(
        self,
        title: str,
        request: object,
        install: Callable[[Path], Sequence[str]],
        size: int = GB,
        *,
        is_local: bool = False,
        is_held: bool = False,
    ) -> Installed:
        """Return the tool for `request`, first letting `install` fill its folder and list its packages.

        With `is_held`, no other run can drop the tool while this one lasts.
        """
        folder = self.root / f"{_slug(title)}-{digest_of(_RECIPES, request)[:10]}"
        if installed := _finished(folder, is_held=is_held):
            return installed
        self._require_writable(title, folder)
        if not is_local:
            require_network(title)
            self.announce(title)
        self.root.mkdir(parents=True, exist_ok=True)
        with lock_with_commands(self.root / f".{folder.name}.lock"):
            if installed := _finished(folder, is_held=is_held):
                return installed
            remove_tree(folder)
            require_space(folder, size, title)
            folder.mkdir()
            try:
                pins = sorted(install(folder))
            except Exception:
                remove_tree(folder)
                raise
            with replacing(folder / "gpuwheel.json") as mark:
                mark.write_text(json.dumps({"folder": str(folder), "pins": pins}), encoding="utf-8")
            if is_held:
                hold(folder / "gpuwheel.json")
        return Installed(folder, tuple(pins))

    def remove_unless_held(self, title: str) -> None:
        """Remove the finished tools that have this title, except those that another run holds."""
        for mark in list(self.root.glob(f"{_slug(title)}-*/gpuwheel.json")):
            with FileLock(self.root / f".{mark.parent.name}.lock"):
                if delete_unless_held(mark):
                    remove_tree(mark.parent)

    def _require_writable(self, title: str, folder: Path) -> None:
        """A read-only folder will do for as long as it has every tool that is asked for."""
        if is_writable(self.root):
            return
        fix = "Let GPUWHEEL_TOOLS_DIR name a folder that you can write to, or have its owner run this once."
        mark = _read_mark(folder)
        if mark:
            message = f"{title} was installed in {mark.folder.parent}, and works only there"
            fix = f"Mount the tools at that path. {self.root} cannot be written to, so it cannot be installed again."
        else:
            message = f"{title} is not in {self.root}, which cannot be written to"
        raise UsageError(message, fix)


def remove_tools(root: Path) -> int:
    """Remove what gpuwheel has put into `root`, and nothing else. Returns the bytes freed."""
    require_writable(
        root, "Only its owner can remove the tools. GPUWHEEL_TOOLS_DIR chooses the folder."
    )
    before = tree_size(root)
    for lock in root.glob(".*.lock"):
        with FileLock(lock):
            (folder := root / lock.stem[1:]).joinpath("gpuwheel.json").unlink(missing_ok=True)
            remove_tree(folder)
    for downloads in ("uv", "conda"):
        if (root / downloads / "CACHEDIR.TAG").exists() or (root / downloads / "repodata").exists():
            remove_tree(root / downloads)
    return before - tree_size(root)


def _slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def _finished(folder: Path, *, is_held: bool) -> Installed | None:
    """conda packages record their prefix, so a tool that was moved does not count."""
    if is_held and not hold(folder / "gpuwheel.json"):
        return None
    mark = _read_mark(folder)
    if mark and mark.folder == folder:
        return mark
    return None


def _read_mark(folder: Path) -> Installed | None:
    with suppress(OSError, ValueError, KeyError):
        mark = json.loads((folder / "gpuwheel.json").read_text(encoding="utf-8"))
        return Installed(Path(mark["folder"]), tuple(mark["pins"]))
    return None
