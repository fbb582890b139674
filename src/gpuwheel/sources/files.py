"""Lists the files of a source tree, and looks them up as an `#include` names them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from gpuwheel.sources.project import text_of


def walk_source(
    root: Path, is_left_out: Callable[[str], object] = lambda _name: False
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with the names of its files, in the same order on every machine.

    It passes over git's own files, and the folders for whose name `is_left_out` holds.
    """
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name for name in subfolders if name != ".git" and not is_left_out(name)
        )
        yield Path(folder), sorted(name for name in names if name != ".git")


class SourceFiles:
    """The files below `root`, which are listed when they are first searched."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __iter__(self) -> Iterator[Path]:
        for name, folders in self._folders.items():
            for folder in folders:
                yield folder / name

    @cached_property
    def _folders(self) -> dict[str, list[Path]]:
        """The folders that have a file of each name."""
        folders = defaultdict(list)
        for folder, names in walk_source(self.root):
            for name in names:
                folders[name].append(folder)
        return dict(folders)

    def holds(self, path: Path) -> bool:
        """Whether `path`, which has no `..` in it, is a file of the tree."""
        return path.is_relative_to(self.root) and os.path.isfile(path)  # noqa: PTH113 (never raises)

    def ending_with(self, name: str) -> list[Path]:
        """Return the files whose path ends with `name`, such as cutlass/cutlass.h."""
        parts = tuple(part for part in PurePosixPath(name).parts if part not in ("..", "/"))
        if not parts:
            return []
        paths = [folder / parts[-1] for folder in self._folders.get(parts[-1], ())]
        return [path for path in paths if path.parts[-len(parts) :] == parts]

    def matching(self, folder: Path, pattern: str) -> list[Path]:
        """Return the files that a relative glob finds in `folder`."""
        if not re.fullmatch(r"(\./)?((\*\*|[\w.-]+|\*)/)*[\w.-]*\*[\w.-]*", pattern):
            return []
        found = (Path(os.path.normpath(path)) for path in folder.glob(pattern))
        return list(filter(self.holds, found))

    def empty_submodules(self) -> list[Path]:
        """Return the folders of the git submodules that have not been checked out."""
        empty = []
        for file in self.ending_with(".gitmodules"):
            for name in re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", text_of(file)):
                folder = file.parent / name.strip('"')
                if not any(path.name != ".git" for path in folder.glob("*")):
                    empty.append(folder)
        return empty
