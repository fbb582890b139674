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

# This is hashed into the name of every tool's folder. Raise it when an installer changes what it
# puts into a folder.
_LAYOUT_VERSION = 1
# This file is written last, so a folder that has it holds a complete tool.
_MARKER = "gpuwheel.json"

GB = 10**9


@dataclass(frozen=True)
class Installed:
    """A tool's folder in the store, and the exact packages in it."""

    folder: Path
    pins: tuple[str, ...]


@dataclass(frozen=True)
class ToolStore:
    """Installs each tool once, into a folder that is named after what was asked for."""

    root: Path
    host: Host
    # This is called with the title of each tool that is about to be downloaded.
    announce: Callable[[str], None] = lambda _title: None
    # These are the pins to install again for `--locked`, by the name of the tool.
    locked: Mapping[str, Sequence[str]] = field(default_factory=dict)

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
        """Return the tool for `request`, and install it first if the store lacks it.

        `install` fills the folder that it is given, and returns the pins. It needs `size` bytes of
        disk, and the network unless `is_local`. With `is_held`, no other run can remove the tool
        while this run lasts.
        """
        folder = self.root / f"{_slug(title)}-{digest_of(_LAYOUT_VERSION, request)[:10]}"
        installed = _finished(folder, is_held=is_held)
        if installed:
            return installed
        self._require_writable(title, folder)
        if not is_local:
            require_network(title)
            self.announce(title)
        self.root.mkdir(parents=True, exist_ok=True)
        with lock_with_commands(self.root / f".{folder.name}.lock"):
            installed = _finished(folder, is_held=is_held)
            if installed:  # Another run installed it while this one waited for the lock.
                return installed
            remove_tree(folder)
            require_space(folder, size, title)
            folder.mkdir()
            try:
                pins = sorted(install(folder))
            except Exception:
                remove_tree(folder)
                raise
            with replacing(folder / _MARKER) as marker:
                text = json.dumps({"folder": str(folder), "pins": pins})
                marker.write_text(text, encoding="utf-8")
            if is_held:
                hold(folder / _MARKER)
        return Installed(folder, tuple(pins))

    def remove_unless_held(self, title: str) -> None:
        """Remove the finished tools that have this title, except those that another run holds."""
        for marker in list(self.root.glob(f"{_slug(title)}-*/{_MARKER}")):
            with FileLock(self.root / f".{marker.parent.name}.lock"):
                if delete_unless_held(marker):
                    remove_tree(marker.parent)

    def _require_writable(self, title: str, folder: Path) -> None:
        """Explain why a tool cannot be installed, if the store is read-only."""
        if is_writable(self.root):
            return
        moved = _read_marker(folder)
        if moved:
            raise UsageError(
                f"{title} was installed in {moved.folder.parent}, and works only there",
                f"Mount the tools at that path. {self.root} cannot be written to, "
                "so it cannot be installed again.",
            )
        raise UsageError(
            f"{title} is not in {self.root}, which cannot be written to",
            "Let GPUWHEEL_TOOLS_DIR name a folder that you can write to, "
            "or have its owner run this once.",
        )


def remove_tools(root: Path) -> int:
    """Remove what gpuwheel has put into `root`, and nothing else. Return the bytes freed."""
    fix = "Only its owner can remove the tools. GPUWHEEL_TOOLS_DIR chooses the folder."
    require_writable(root, fix)
    before = tree_size(root)
    for lock in root.glob(".*.lock"):
        folder = root / lock.stem.removeprefix(".")
        with FileLock(lock):
            (folder / _MARKER).unlink(missing_ok=True)
            remove_tree(folder)
    for downloads in (root / "uv", root / "conda"):
        if (downloads / "CACHEDIR.TAG").exists() or (downloads / "repodata").exists():
            remove_tree(downloads)
    return before - tree_size(root)


def _slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def _finished(folder: Path, *, is_held: bool) -> Installed | None:
    """Return the tool in `folder`, if it is complete and can be used there."""
    if is_held and not hold(folder / _MARKER):
        return None
    installed = _read_marker(folder)
    # conda packages record their prefix, so a tool that was moved does not work.
    if installed and installed.folder == folder:
        return installed
    return None


def _read_marker(folder: Path) -> Installed | None:
    with suppress(OSError, ValueError, KeyError):
        marker = json.loads((folder / _MARKER).read_text(encoding="utf-8"))
        return Installed(Path(marker["folder"]), tuple(marker["pins"]))
    return None
