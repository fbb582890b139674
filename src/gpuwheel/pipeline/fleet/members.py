"""Opens each package of a fleet as a request of its own, with its share of the command's flags."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.matrix.fleet import holds_anywhere
from gpuwheel.matrix.plan import NoCellMatches
from gpuwheel.matrix.shards import Shard
from gpuwheel.pipeline.fleet.events import FleetEvents
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.options import CellOptions, listed, parsed
from gpuwheel.pipeline.request import Purpose, Request, matched_environment, open_request
from gpuwheel.settings.kinds import unknown


class Members:
    """The packages of a fleet. Each is fetched and read when it is first asked for."""

    def __init__(
        self,
        fleet: Fleet,
        cells: CellOptions,
        purpose: Purpose,
        recorded: Mapping[str, Sequence[Cell]],
        emit: Emit,
        stack: ExitStack,
    ) -> None:
        self.fleet = fleet
        self.events = FleetEvents(emit)
        self._cells = cells
        self._purpose = purpose
        self._recorded = recorded
        self._stack = stack
        self._shares = _share_out(fleet.packages, cells)
        self._requests: dict[str, Request] = {}
        self._environment = None
        if cells.match is not None:
            self._environment = matched_environment(cells.match, fleet.options, emit)

    @property
    def selected(self) -> list[Package]:
        """The packages that the arguments and --only ask for."""
        return [package for package in self.fleet.packages if package.name in self._shares]

    def request(self, package: Package) -> Request:
        """Return the request of a selected package, with the cells that the flags select."""
        if package.marker:  # This comes first, since a package for another platform has no sdist.
            settings = self.fleet.options.load(self.fleet.options.config, package.table)
            if not holds_anywhere(package.marker, settings, self._environment):
                raise NoCellMatches(f"no cell has {package.marker}")
        return self._open(package, self._shares[package.name])

    def globs_of(self, package: Package) -> Sequence[str]:
        """Return what --only says of a selected package's cells."""
        return self._shares[package.name].only

    def any_request(self, package: Package) -> Request:
        """Return the package's settings and source, whether or not any of its cells is selected."""
        if package.name in self._requests:
            return self._requests[package.name]
        return self._open(package, replace(self._cells, only=(), shard=None))

    def _open(self, package: Package, cells: CellOptions) -> Request:
        opening = open_request(
            self.fleet.options_for(package),
            cells,
            self.events.of(package.name),
            self._purpose,
            recorded=self._recorded.get(package.name, ()),
            package=package,
            environment=self._environment,
        )
        request = self._stack.enter_context(opening)
        if request.settings.packages and not self.fleet.settings.packages:
            raise UsageError(f"{package.source} is a fleet itself", "Give it a run of its own.")
        version = request.project.version
        if package.versions and version and not package.versions.contains(version, True):
            message = f"its source has version {version}, and not {package.versions}"
            raise UsageError(f"{message} ({package.place})")
        self._requests[package.name] = request
        return request


@contextmanager
def open_members(
    fleet: Fleet,
    cells: CellOptions,
    emit: Emit,
    purpose: Purpose,
    recorded: Mapping[str, Sequence[Cell]] | None = None,
) -> Iterator[Members]:
    """Give the fleet's members. What they fetch lasts as long as the context."""
    with ExitStack() as stack:
        yield Members(fleet, cells, purpose, recorded or {}, emit, stack)


def _share_out(packages: Sequence[Package], cells: CellOptions) -> dict[str, CellOptions]:
    """Return the --only and --shard of each selected package, by its name."""
    names = [package.name for package in packages if package.is_asked_for]
    selected = globs_by_name(names, listed(cells.only))
    shard = None if cells.shard is None else parsed("--shard", Shard.parse, cells.shard)
    shares = {}
    for position, (name, globs) in enumerate(selected.items()):
        shares[name] = replace(cells, only=tuple(globs))
        if shard:
            # Each package starts at another shard, or the first would get every single cell.
            number = (shard.number - 1 - position) % shard.count + 1
            shares[name] = replace(shares[name], shard=str(Shard(number, shard.count)))
    return shares


def globs_by_name(names: Sequence[str], only: Sequence[str]) -> dict[str, list[str]]:
    """Return the globs of cell ids for each package that --only takes. No glob means every cell."""
    if not only:
        return {name: [] for name in names}
    globs: dict[str, list[str]] = {name: [] for name in names}
    for word in only:
        package_glob, slash, cell_glob = word.lower().partition("/")
        normalised = package_glob.replace("_", "-").replace(".", "-")
        if slash:
            matching = [name for name in names if fnmatchcase(name, normalised)]
        elif normalised in names:
            matching = [normalised]
        elif word.lower().startswith(("cp3", "*", "?", "[")):
            matching, cell_glob = list(names), word
        else:
            matching = [name for name in names if fnmatchcase(name, normalised)]
        if not matching:
            message = f"{unknown('package', package_glob, names)} (--only)"
            raise UsageError(message, f"The packages are {', '.join(names)}.")
        for name in matching:
            globs[name].append(cell_glob or "*")
    return {name: own for name, own in globs.items() if own}
