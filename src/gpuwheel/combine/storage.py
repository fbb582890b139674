"""Decides where each build's files are stored, so that identical files are stored once.

A file that is the same in all builds stays at its path. Any other goes into the folder of exactly
the builds that have it. So a build's folders never hold two files for one path, and a library's
RPATH can name every folder that all of its own builds share.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.wheels.binary import Binary
from gpuwheel.wheels.linkage import origin_entry, relative_folders


@dataclass(frozen=True)
class File:
    """One file of a labelled wheel."""

    digest: str
    is_executable: bool
    binary: Binary | None

    @property
    def is_library(self) -> bool:
        return bool(self.binary and self.binary.linkage)


Tree = Mapping[str, File]  # The keys are paths relative to site-packages.


@dataclass(frozen=True)
class Copy:
    """A file as it is stored, for one or more builds."""

    path: str
    builds: tuple[str, ...]
    stored: str


class Storage:
    """The places of the files that depend on the build."""

    def __init__(self, trees: Mapping[str, Tree], loader: str) -> None:
        """`trees` has each build's files, by the build's name."""
        self.trees = trees
        self._loader = loader
        self._folders: dict[tuple[str, ...], str] = {}
        self._unshared: set[str] = set()  # Each build gets a copy of its own of these.
        self._owners = self._find_owners()
        while unsafe := set(self._unsafe_to_share()):
            self._unshared |= unsafe
            self._owners = self._find_owners()
        self.copies = list(self._copies())
        self._copies_by_build = {}
        for copy in self.copies:
            for build in copy.builds:
                self._copies_by_build[build, copy.path] = copy

    @property
    def paths(self) -> list[str]:
        """The paths at which a placeholder lies."""
        return sorted({copy.path for copy in self.copies})

    def file_of(self, copy: Copy) -> File:
        return self.trees[copy.builds[0]][copy.path]

    def files_of(self, build: str) -> dict[str, str | None]:
        """Return where the build's file for each placeholder is stored."""
        files: dict[str, str | None] = dict.fromkeys(self.paths)
        for copy in self.copies:
            if build in copy.builds:
                files[copy.path] = copy.stored
        return files

    def preloads_of(self, build: str) -> dict[str, list[str]]:
        """Return the stored libraries that must be loaded before each of the build's libraries."""
        preloads = {}
        for path in self.paths:
            if path in self.trees[build]:
                needed = self._preloads(build, path)
                if needed:
                    preloads[path] = [self._copies_by_build[build, each].stored for each in needed]
        return preloads

    def rpath_of(self, copy: Copy) -> list[str]:
        """Return a stored library's RPATH: each folder's stored files come before the folder."""
        binary = self.file_of(copy).binary
        assert binary
        assert binary.elf
        folders = []
        for folder in relative_folders(binary.elf.rpath, posixpath.dirname(copy.path)):
            for other in self.copies:
                is_shared = set(other.builds) >= set(copy.builds)
                is_there = (posixpath.dirname(other.path) or ".") == folder
                if is_shared and is_there and self.file_of(other).is_library:
                    folders.append(posixpath.dirname(other.stored))
            folders.append(folder)
        origin = posixpath.dirname(copy.stored)
        return [origin_entry(folder, origin) for folder in dict.fromkeys(folders)]

    def needed(self, build: str, path: str) -> list[str]:
        """Return the libraries of the wheel that a library links."""
        tree = self.trees[build]
        binary = tree[path].binary
        if not binary or not binary.needed:
            return []
        searched = []
        if binary.elf:
            searched = relative_folders(binary.elf.rpath, posixpath.dirname(path))
        found = []
        for name in binary.needed:
            on_rpath = [posixpath.normpath(f"{folder}/{name}") for folder in searched]
            anywhere = [other for other in tree if posixpath.basename(other) == name]
            found += [other for other in (*on_rpath, *anywhere) if other in tree][:1]
        return found

    def _closure(self, build: str, path: str) -> list[str]:
        """Return a library and all that it needs of the wheel, each after what it needs itself."""
        ordered: list[str] = []
        seen = set()

        def visit(current: str) -> None:
            if current not in seen:
                seen.add(current)
                for needed in self.needed(build, current):
                    visit(needed)
                ordered.append(current)

        visit(path)
        return ordered

    def _find_owners(self) -> dict[tuple[str, str], tuple[str, ...]]:
        """Return, for each build and path, all the builds that share that file."""
        sharing = defaultdict(list)
        for build, tree in self.trees.items():
            for path, file in tree.items():
                sharing[path, build if path in self._unshared else file.digest].append(build)
        owners = {}
        for (path, _), builds in sharing.items():
            for build in builds:
                owners[build, path] = tuple(builds)
        return owners

    def _not_on_rpath(self, build: str, path: str) -> list[str]:
        """Return the libraries that a library needs, and that differ between its own builds."""
        own = set(self._owners[build, path])
        return [
            each for each in self.needed(build, path) if not own <= set(self._owners[build, each])
        ]

    def _preloads(self, build: str, path: str) -> list[str]:
        closure = self._closure(build, path)
        needed = {each for library in closure for each in self._not_on_rpath(build, library)}
        return [library for library in closure if library in needed and library != path]

    def _unsafe_to_share(self) -> Iterator[str]:
        """Yield the libraries that need another which cannot be loaded before them."""
        for build, tree in self.trees.items():
            for path, file in tree.items():
                for needed in self._not_on_rpath(build, path):
                    if not self._loads_alone(build, needed, file):
                        yield path

    def _loads_alone(self, build: str, path: str, user: File) -> bool:
        """Whether a library needs neither its user, nor a symbol that comes with that user."""
        tree = self.trees[build]
        closure = [tree[each] for each in self._closure(build, path)]
        if any(file is user for file in closure):
            return False
        imported: set[str] = set()
        exported: set[str] = set()
        for file in closure:
            if file.binary and file.binary.linkage:
                imports = file.binary.linkage.imports
                imported.update(each.name for each in imports if not (each.is_weak or each.version))
                exported.update(file.binary.linkage.exports)
        unresolved = imported - exported
        linkages = [file.binary.linkage for file in tree.values() if file.binary]
        return not any(linkage and unresolved & linkage.exports for linkage in linkages)

    def _copies(self) -> Iterator[Copy]:
        every_build = tuple(self.trees)
        for path, builds in sorted({(path, owners) for (_, path), owners in self._owners.items()}):
            if builds != every_build or any(self._needs_loader(build, path) for build in builds):
                yield Copy(path, builds, f"{self._loader}/{self._folder(builds)}/{path}")

    def _needs_loader(self, build: str, path: str) -> bool:
        """Whether a library that all builds share must still be loaded through the loader.

        One that uses torch must, or another torch would give an undefined symbol and no advice.
        """
        binaries = [self.trees[build][each].binary for each in self._closure(build, path)]
        uses_torch = any(binary and binary.elf and binary.uses_torch for binary in binaries)
        return uses_torch or bool(self._preloads(build, path))

    def _folder(self, builds: tuple[str, ...]) -> str:
        if len(builds) == 1:
            return builds[0]
        return self._folders.setdefault(builds, f"shared-{len(self._folders) + 1}")
