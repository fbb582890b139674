"""Finds out whether a command was given a fleet, and lists its packages without fetching them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.versions import Torch
from gpuwheel.pipeline.fleet.lines import Line, parse_line
from gpuwheel.pipeline.fleet.requirements_file import read_requirements
from gpuwheel.pipeline.new_torches import with_new_torches
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.settings.document import has_packages
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.loader import find_settings_file
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, Git, Location, is_requirement, parse_location
from gpuwheel.sources.naming import name_of, stated_name

if TYPE_CHECKING:
    from packaging.markers import Marker
    from packaging.specifiers import SpecifierSet


@dataclass(frozen=True)
class Package:
    """One package of a fleet."""

    name: str  # It is normalised, and the same whether or not the source has been fetched.
    source: str  # This SOURCE names it in another command.
    location: Location
    place: str  # It says where the package was named.
    is_name_certain: bool = True  # If not, the project may call itself something else.
    numbered_after: str = ""  # If its `name` is NAME-2, because of its marker, this is NAME.
    versions: "SpecifierSet | None" = None  # A line asks for these, of a table's own source.
    marker: "Marker | None" = None
    table: int | None = None  # This is its index in [[packages]].
    torches: tuple[Torch, ...] = ()  # These are the fleet's, whatever its own table says.
    torch_lines: Sequence[Line] = ()  # If these lines gave `torches`, their markers apply.
    takes_recipe: bool = True
    is_asked_for: bool = True  # If not, it is only built where another package needs it.


@dataclass(frozen=True)
class Fleet:
    """The packages of one run."""

    packages: Sequence[Package]
    options: ProjectOptions  # Its `config` is the fleet's settings file, if there is one.
    settings: Settings  # These are of the top level.

    def options_for(self, package: Package) -> ProjectOptions:
        """Return the options that name only this package."""
        options = replace(self.options, sources=(package.source,), requirement=())
        return options if package.takes_recipe else options.without_recipes()


def find_fleet(options: ProjectOptions, cells: CellOptions, emit: Emit) -> Fleet | None:
    """Return the fleet that the arguments or the settings name, or None for a single project."""
    if not options.config:
        _warn_of_unused_fleet(options, emit)
    if len(options.sources) < 2 and not options.requirement:
        path = options.config or _settings_of_folder(options.source or ".")
        if not (path and has_packages(SettingsFile.read(path))):
            return None
        if not options.config:
            options = replace(options, sources=(), config=path)
    settings = with_new_torches(partial(options.load, options.config), cells, emit)
    packages = _listed_packages(settings, options.config)
    lines = [parse_line(source, "the command line") for source in options.sources]
    lines = [line for line in lines if not _is_the_fleets_folder(line, options.config, packages)]
    is_chosen = bool(lines or options.requirement)
    lines += read_requirements(options.requirement, emit)
    if is_chosen:
        packages = _asking_for([line for line in lines if not line.is_torch], packages)
    torches = settings.torch
    torch_lines: list[Line] = []
    for line in [line for line in lines if line.is_torch]:
        pinned = line.pinned_torch()
        if pinned and not settings.torch:
            torches += (pinned,)
            torch_lines.append(line)
            emit(Notice(f"taking {line.source} as the default for `torch` ({line.place})"))
        else:
            emit(Notice(f"leaving out {line.source} ({line.place}), since torch is never built"))
    packages = [replace(each, torches=torches, torch_lines=torch_lines) for each in packages]
    return Fleet(packages, options, settings)


def _warn_of_unused_fleet(options: ProjectOptions, emit: Emit) -> None:
    """Warn if the arguments name packages, while the current folder has a fleet's settings."""
    if not (options.sources or options.requirement):
        return
    try:
        path = find_settings_file(Path.cwd())
        if not (path and has_packages(SettingsFile.read(path))):
            return
    except (UsageError, OSError):  # A file that is not used must not stop the command.
        return
    if options.requirement or [Path(each).resolve() for each in options.sources] != [Path.cwd()]:
        text = f"{path.name} is not used when packages are named, unless you add --config"
        emit(Notice(f"{text} {path.name}", warning=True))


def _settings_of_folder(source: str) -> Path | None:
    location = parse_location(source, Path.cwd())
    if isinstance(location, Folder):
        return find_settings_file(location.path)
    return None


def _is_the_fleets_folder(line: Line, config: Path | None, listed: Sequence[Package]) -> bool:
    """Whether a SOURCE such as `.` only says where the fleet's settings are."""
    if not (config and listed) or Path(line.source).resolve() != config.resolve().parent:
        return False
    return all(package.location != Folder(config.resolve().parent) for package in listed)


def _listed_packages(settings: Settings, file: Path | None) -> list[Package]:
    """Return the packages of [[packages]], or raise every problem with them at once."""
    if file is None:
        return []
    packages, problems = [], []
    for index, table in enumerate(settings.packages):
        try:
            package = _package(parse_line(table.source, str(table.place)), file.resolve().parent)
        except UsageError as error:
            problems.append(error)
            continue
        subdirectory = table.layer.values.get("subdirectory")
        if table.name:
            is_certain = isinstance(package.location, Git) or table.name == package.name
            package = replace(package, name=table.name, is_name_certain=is_certain)
        elif subdirectory:
            package = _named_after_subdirectory(package, subdirectory)
        packages.append(replace(package, source=package.name, table=index))
    if problems:
        raise SettingsError(problems)
    return _with_distinct_names(packages)


def _named_after_subdirectory(package: Package, subdirectory: str) -> Package:
    location = package.location
    if isinstance(location, Folder):
        return replace(package, name=name_of(Folder(location.path / subdirectory)))
    if isinstance(location, Git) and not package.is_name_certain:
        return replace(package, name=name_of(replace(location, subdirectory=subdirectory)))
    return package


def _asking_for(lines: Sequence[Line], listed: Sequence[Package]) -> list[Package]:
    """Return the packages of `lines`, and then the `listed` ones that those do not name.

    A package that is in both keeps the settings of its table.
    """
    by_name = {package.name: package for package in listed}
    asked = []
    for line in {(line.source, line.marker): line for line in lines}.values():
        package = by_name.get(line.source)  # A folder of the same name does not count.
        if package:
            asked.append(replace(package, marker=line.marker or package.marker))
            continue
        package = _package(line, Path.cwd())
        if package.name in by_name:
            package = _from_table(by_name[package.name], package)
        asked.append(package)
    if not asked:
        raise UsageError("there is nothing to build: no package is named")
    names = {package.name for package in asked}
    others = [replace(each, is_asked_for=False) for each in listed if each.name not in names]
    return _with_distinct_names([*asked, *others])


def _from_table(listed: Package, asked: Package) -> Package:
    """Join a package's table to the line that asks for it.

    A requirement never replaces a folder or a repository, since the package of that name on the
    index may be a stranger's.
    """
    wanted = asked.location
    if is_requirement(wanted) and not (wanted.specifier and is_requirement(listed.location)):
        return replace(listed, marker=asked.marker or listed.marker, versions=wanted.specifier)
    return replace(asked, table=listed.table)


def _package(line: Line, base: Path) -> Package:
    try:
        location = line.requirement or parse_location(line.source, base)
    except UsageError as error:
        raise UsageError(f"{error.message} ({line.place})", error.fix) from None
    name = stated_name(line.source)
    return Package(
        name=name or name_of(location),
        source=line.source,
        location=location,
        place=line.place,
        is_name_certain=bool(name) or is_requirement(location),
        marker=line.marker,
    )


def _with_distinct_names(packages: Sequence[Package]) -> list[Package]:
    """Number the later lines for a package whose version depends on a marker. Refuse others."""
    distinct: dict[str, Package] = {}
    for package in packages:
        first = distinct.get(package.name)
        if first and not (first.marker and package.marker):
            places = " and ".join(dict.fromkeys([first.place, package.place]))
            raise UsageError(
                f"{package.name} is named twice ({places})",
                "To build both, give each a `name` of its own in [[packages]].",
            )
        if first:
            names = (f"{package.name}-{number}" for number in itertools.count(2))
            name = next(name for name in names if name not in distinct)
            distinct[name] = replace(package, name=name, numbered_after=package.name)
        else:
            distinct[package.name] = package
    return list(distinct.values())
