"""Reads `tool.uv.sources`, which says where a project's requirements come from."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.sources.project import lookup, read_pyproject, requirement_name

Source = dict[str, Any]  # This is one table, such as { git = "...", tag = "v1" }.

_FIX = (
    "Only the source is copied for a build. If the package lies above it, let `source` name that "
    "folder, and `subdirectory` the project. "
    "To take it from the index, name it in `build-requires`."
)


@dataclass(frozen=True)
class UvSources:
    """The sources of some packages, in a form that means the same in any folder."""

    by_package: Mapping[str, list[Source]]
    indexes: list[Source]  # These are the entries of `tool.uv.index` that the sources name.

    @property
    def local(self) -> list[str]:
        """The packages that may come from a path."""
        by_package = self.by_package.items()
        return [name for name, sources in by_package if any("path" in each for each in sources)]

    def at_commits(self, pins: Iterable[str]) -> Self:
        """Return these sources with the commits that a record has, as NAME@COMMIT."""
        commits = dict(pin.split("@", 1) for pin in pins if "@" in pin)
        by_package = dict(self.by_package)
        for name in commits.keys() & by_package.keys():
            by_package[name] = [_at_commit(source, commits[name]) for source in by_package[name]]
        return replace(self, by_package=by_package)


def _at_commit(source: Source, commit: str) -> Source:
    if "git" not in source:
        return source
    rest = {key: value for key, value in source.items() if key not in ("tag", "branch")}
    return rest | {"rev": commit}


def read_uv_sources(project: Path, root: Path, names: Collection[str]) -> UvSources:
    """Return the sources that the project gives for `names`. `root` is the top of its tree.

    As for uv, a member of a workspace inherits the sources and the indexes of its root.
    """
    workspace = _workspace_of(project, root)
    # An sdist has no workspace around it, and its authors' own indexes are not meant for its users.
    is_sdist = (root / "PKG-INFO").is_file()
    given: dict[str, tuple[Path, object]] = {}
    indexes: dict[str, Source] = {}
    for folder in (workspace or project, project):
        uv = lookup(read_pyproject(folder), "tool", "uv")
        for index in _tables(lookup(uv, "index")):
            indexes[str(index.get("name"))] = _portable_index(index, folder)
        for table in _tables(lookup(uv, "sources")):
            for spelling, value in table.items():
                given[requirement_name(spelling)] = (folder, value)
    by_package = {}
    for name, (folder, value) in given.items():
        if name in names:
            reader = _Reader(name, folder, workspace, is_sdist)
            by_package[name] = list(reader.portable(_tables(value)))
    named = {source.get("index") for sources in by_package.values() for source in sources}
    return UvSources(
        by_package={name: sources for name, sources in by_package.items() if sources},
        indexes=[index for name, index in indexes.items() if name in named],
    )


@dataclass(frozen=True)
class _Reader:
    """Reads the sources of the package `name`, from the pyproject.toml in `folder`."""

    name: str
    folder: Path
    workspace: Path | None
    is_sdist: bool

    def portable(self, sources: list[Source]) -> Iterator[Source]:
        for source in sources:
            if "extra" in source or "group" in source:  # A build requirement is in neither.
                continue
            is_local = "git" not in source and ("path" in source or source.get("workspace"))
            if not is_local:
                if not self.is_sdist:
                    yield source
                continue
            path = self._path_of(source)
            if path and path.exists():
                # An editable install would need the folder for as long as the environment lasts.
                dropped = ("workspace", "editable", "package")
                rest = {key: value for key, value in source.items() if key not in dropped}
                yield rest | {"path": str(path)}
            elif "marker" in source and not self.is_sdist and path:
                yield source | {"path": str(path)}  # uv minds only if the marker applies.
            elif not self.is_sdist:
                raise GpuwheelError(self._why_missing(source), _FIX)

    def _path_of(self, source: Source) -> Path | None:
        if "path" in source:
            return Path(os.path.normpath(self.folder / str(source["path"])))
        if self.workspace:
            for member in _members(self.workspace):
                name = lookup(read_pyproject(member), "project", "name")
                if requirement_name(name or "") == self.name:
                    return member
        return None

    def _why_missing(self, source: Source) -> str:
        start = f"tool.uv.sources takes the build requirement {self.name} from"
        if "path" in source:
            return f"{start} {source['path']}, which is not in the source"
        if self.workspace:
            return f"{start} the workspace, which has no member of that name"
        return f"{start} a workspace, whose root is not in the source"


def _tables(value: object) -> list[Source]:
    """Return the tables of a value that may be one table or a list of them."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def _portable_index(index: Source, folder: Path) -> Source:
    """Return an index that serves only the packages which name it."""
    url = str(index.get("url", ""))
    if "://" not in url:
        url = Path(os.path.normpath(folder / url)).as_uri()
    return index | {"url": url, "explicit": True, "default": False}


def _workspace_of(project: Path, root: Path) -> Path | None:
    for folder in (project, *project.parents):
        if not folder.is_relative_to(root):
            break
        if lookup(read_pyproject(folder), "tool", "uv", "workspace") is not None:
            return folder if project in _members(folder) else None
    return None


def _members(workspace: Path) -> list[Path]:
    table = lookup(read_pyproject(workspace), "tool", "uv", "workspace")
    members = _matching(workspace, lookup(table, "members"))
    return [workspace, *sorted(members - _matching(workspace, lookup(table, "exclude")))]


def _matching(folder: Path, globs: object) -> set[Path]:
    found: set[Path] = set()
    for glob in globs if isinstance(globs, list) else ():
        pattern = os.path.normpath(str(glob))
        if pattern != "." and not Path(pattern).is_absolute():
            found.update(Path(os.path.normpath(path)) for path in folder.glob(pattern))
    return found
