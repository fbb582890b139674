"""What a command is asked to work on: the source, its settings and their plan."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.environment import Environment
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.matrix.plan import ANOTHER_SHARD, Plan, make_plan
from gpuwheel.matrix.replay import replay_plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.matrix.selection import Selection
from gpuwheel.matrix.serving import after_patches, describe_findings, with_stable_abi
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.net.network import offline
from gpuwheel.pipeline.fleet.fitting import fit_to_package
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.pipeline.new_torches import with_new_torches
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed, parsed
from gpuwheel.pipeline.recipes import announce_recipe, choose_recipe
from gpuwheel.pipeline.stopping import IdleShard
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.loader import find_settings_file
from gpuwheel.settings.model import Settings
from gpuwheel.settings.recipes import find_recipe
from gpuwheel.sources.location import Folder, Git, Location, parse_location
from gpuwheel.sources.naming import name_of, version_of
from gpuwheel.sources.project import Project, project_folder, read_project

if TYPE_CHECKING:
    from gpuwheel.publish.missing import ProjectVersion

_NO_PLAN = Plan((), (), ())


@dataclass(frozen=True)
class Purpose:
    """What a command needs of a request."""

    planned: Callable[[Settings], bool] = lambda _settings: True  # Whether these need a plan.
    builds: bool = True  # If not, it takes the wheels of every platform.
    reads_source: bool = True  # If not, it needs no recipe, nor a fleet's sources.


BUILDING = Purpose()
ONLY_SETTINGS = Purpose(planned=lambda _settings: False, reads_source=False)


@dataclass(frozen=True)
class Request:
    """A project, its settings, and the cells that a command was asked for."""

    project_options: ProjectOptions
    cell_options: CellOptions
    settings_file: SettingsFile | None
    settings: Settings
    project: Project
    is_recorded: bool  # The cells come from build records, and not from the matrix.
    plan: Plan  # It is empty if the command needs none.
    selection: Selection  # It says which wheels belong to the cells that were asked for.
    base: Path  # The folder of the settings file, or else the current one.
    location: Location  # It is a Folder once the source has been fetched.
    subdirectory: str
    patches: tuple[Path, ...]
    origin: str  # A name for the source that is the same from run to run.
    users_folder: Path | None  # The source, if it is one of the user's own folders.
    folder: Path | None  # The project's folder, unless its source was not fetched.
    package: Package | None  # It is set in a fleet.
    sought: "ProjectVersion | None" = None  # This is what --missing has looked for.

    @property
    def package_name(self) -> str:
        """The project's name in its fleet, or an empty text outside one."""
        return self.package.name if self.package else ""


@contextmanager
def open_request(
    project: ProjectOptions,
    cells: CellOptions,
    emit: Emit,
    purpose: Purpose = BUILDING,
    *,
    recorded: Sequence[Cell] = (),
    package: Package | None = None,
    environment: Environment | None = None,
) -> Iterator[Request]:
    """Read the source and its settings, and plan. A fetched source lasts as long as the context.

    `recorded` are cells from the ledger, which then take the place of the matrix. In a fleet,
    `package` is the one to read, and `environment` is that of --match, which all of them share.
    """
    given = package.location if package else parse_location(project.source or ".", Path.cwd())
    with ExitStack() as stack:
        root = None
        is_needed = purpose.reads_source or not (package and project.config)
        if is_needed or isinstance(given, Folder):
            root = stack.enter_context(fetched(given, emit, is_offline=cells.offline))
        request = _read(given, root, project, cells, package, emit)
        if purpose.reads_source and request.settings.recipes:
            request = _with_recipe(request, emit)
        if cells.match is not None and environment is None:
            environment = matched_environment(cells.match, project, emit)
        settings = _final_settings(request, environment, recorded, emit)
        request = _with_plan(request, settings, recorded, purpose.planned)
        if cells.shard is not None:
            shard = parsed("--shard", Shard.parse, cells.shard)
            request = _only_shard(request, shard, builds=purpose.builds)
        for warning in request.plan.warnings:
            emit(Notice(warning, warning=True))
        finding = describe_findings(request.settings, request.project, request.plan.cells)
        if finding and not recorded:
            emit(Notice(finding))
        yield request


@contextmanager
def fetched(
    location: Location, emit: Emit = lambda _event: None, *, is_offline: bool = False
) -> Iterator[Path]:
    """Give the source as a folder. A remote one is downloaded, and removed afterwards."""
    if isinstance(location, Folder):
        yield location.path
        return
    import tempfile  # These imports would double the time of a local `plan`.

    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.sources.fetch import fetch

    def warn(text: str) -> None:
        emit(Notice(text, warning=True))

    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-source-") as scratch,
        cancelling(LocalHost()) as host,
    ):
        with offline(is_offline):
            root = fetch(location, Path(scratch).resolve(), Uv(host, tools_dir() / "uv"), warn)
        yield root


def require_cells(plan: Plan) -> None:
    """End the command if the plan has no cell."""
    if plan.is_idle_shard:
        raise IdleShard
    if not plan.cells:
        reasons = dict.fromkeys(skip.reason for skip in plan.skipped)
        message = "there is nothing to build: every combination is skipped"
        raise UsageError(message, "\n".join(reasons))


def _read(
    given: Location,
    root: Path | None,
    options: ProjectOptions,
    cells: CellOptions,
    package: Package | None,
    emit: Emit,
) -> Request:
    """Return the request without its plan. `root` holds the `given` source, if that was fetched."""
    subdirectory = _subdirectory(given)
    file = options.config
    if root and not file:
        file = find_settings_file(project_folder(root, subdirectory))
    settings_file = SettingsFile.read(file) if file else None
    load = partial(options.load, settings_file, package.table if package else None)
    settings = with_new_torches(load, cells, emit)
    # The paths of --set must not lead into a fetched source, which is removed afterwards.
    is_fetched = not (options.config or isinstance(given, Folder))
    base = Path.cwd()
    if file and not (is_fetched and "publish" in options.overridden_keys()):
        base = file.resolve().parent
    location = Folder(root) if root else given
    origin = str(root) if isinstance(given, Folder) else str(options.source)
    if settings.source and not (options.source and options.config):
        location = parse_location(settings.source, base)
        subdirectory = _subdirectory(location)
        origin = f"{origin} {settings.source}"
    subdirectory = str(Path(subdirectory, settings.subdirectory))

    # A remote `source` is not read, so the plan needs no network and is the same for every command.
    top, folder, project = None, None, Project()
    if isinstance(location, Folder):
        top, folder = location.path, project_folder(location.path, subdirectory)
        project = read_project(folder)
    patches = tuple(base / patch for patch in settings.patches)
    project = after_patches(project, patches)
    return Request(
        project_options=options,
        cell_options=cells,
        settings_file=settings_file,
        settings=settings,
        project=project,
        is_recorded=False,
        plan=_NO_PLAN,
        selection=Selection(settings, project, listed(cells.only), None, options.overridden_keys()),
        base=base,
        location=location,
        subdirectory=subdirectory,
        patches=patches,
        origin=origin,
        users_folder=top if isinstance(given, Folder) else None,
        folder=folder,
        package=package,
    )


def _subdirectory(location: Location) -> str:
    return location.subdirectory if isinstance(location, Git) else ""


def _with_recipe(request: Request, emit: Emit) -> Request:
    """Return the request with gpuwheel's recipe below its settings, if the project has one."""
    name, version = request.project.name, request.project.version
    if not request.folder:
        name, version = name_of(request.location), version_of(request.location)
        if not version and find_recipe(name) and not isinstance(request.location, Git):
            is_offline = request.cell_options.offline
            with fetched(request.location, emit, is_offline=is_offline) as root:
                version = read_project(root).version
    recipe = choose_recipe(name, version, emit)
    if recipe is None:
        return request
    table = request.package.table if request.package else None
    settings = request.project_options.load(request.settings_file, table, recipe)
    announce_recipe(recipe, name, settings, emit)
    return replace(request, settings=settings)


def _final_settings(
    request: Request, environment: Environment | None, recorded: Sequence[Cell], emit: Emit
) -> Settings:
    """Return the settings, changed by what the project and the environment of --match show."""
    settings, project, folder = request.settings, request.project, request.folder
    if request.package:
        settings = fit_to_package(settings, request.package, project, folder, emit)
    if environment:
        from gpuwheel.matrix.match import matching  # It is slow to import.

        flags = request.project_options.overridden_keys()
        settings = matching(settings, project, environment, flags)
    if folder and (settings.torch or project.mentions_torch):
        settings = with_stable_abi(settings, folder, recorded)
    return settings


def matched_environment(match: str, options: ProjectOptions, emit: Emit) -> Environment:
    """Return the environment that --match names."""
    from gpuwheel.hosts.local import LocalHost  # These are slow to import.
    from gpuwheel.toolchain.python.inspection import find_interpreter, inspect_environment

    with cancelling(LocalHost()) as host:
        environment = inspect_environment(host, find_interpreter(match, "--match"))
    if not environment.gpus and "archs" not in options.overridden_keys():
        text = (
            "this machine has no GPU, so the architectures are those of the settings; "
            "--arch chooses others"
        )
        emit(Notice(text))
    return environment


def _with_plan(
    request: Request,
    settings: Settings,
    recorded: Sequence[Cell],
    planned: Callable[[Settings], bool],
) -> Request:
    """Return the request with `settings` and their plan, or raise all their problems at once."""
    plan, selection = request.plan, replace(request.selection, settings=settings)
    problems = list(_unknown_names(settings, request.base))
    try:
        if recorded:
            settings, plan = replay_plan(recorded, selection)
        elif planned(settings):
            strict = request.cell_options.strict
            plan = make_plan(settings, request.project, selection.only, strict=strict)
    except SettingsError as error:
        problems += error.problems
    except UsageError as error:
        problems.append(error)
    if len(problems) == 1:
        raise problems[0]
    if problems:
        raise SettingsError(problems)
    return replace(
        request, settings=settings, plan=plan, selection=selection, is_recorded=bool(recorded)
    )


def _unknown_names(settings: Settings, base: Path) -> Iterator[UsageError]:
    """Yield an error for each rule or file that the settings name, and that does not exist."""
    overridden = [settings.under(override.layer) for override in settings.overrides]
    for layer in (settings, *overridden):
        if layer.waive:
            from gpuwheel.checks.judge import require_rules  # It is slow to import.

            try:
                require_rules(layer.waive, layer.where("waive"))
            except UsageError as error:
                yield error
    for name in settings.patches:
        if not (base / name).is_file():
            message = f"the patch {name} does not exist{settings.where('patches')}"
            yield UsageError(message, "Its path is relative to the settings file.")


def _only_shard(request: Request, shard: Shard, *, builds: bool) -> Request:
    """Return the request, cut down to one shard.

    A command that `builds` has work only for this machine's platform, and any other for all.
    """
    settings, plan, here = request.settings, request.plan, Platform.current()
    picked = shard.pick(plan.cells, settings)
    taken = tuple(cell for cell in plan.cells if cell in picked)
    rest = [cell for cell in plan.cells if cell not in picked]

    maker = sdist_maker(plan.cells, settings)
    if maker and (maker not in taken or (builds and maker.platform is not here)):
        targets = tuple(replace(target, sdist=False) for target in settings.publish)
        settings = replace(settings, publish=targets)

    is_idle = bool(rest) and not taken
    if builds and any(cell.platform is here for cell in rest):
        is_idle = all(cell.platform is not here for cell in taken)
    skipped = [Skipped(cell, ANOTHER_SHARD, is_deliberate=True) for cell in rest]
    plan = replace(plan, cells=taken, skipped=(*plan.skipped, *skipped), is_idle_shard=is_idle)
    selection = replace(request.selection, shard={cell.id for cell in taken})
    return replace(request, settings=settings, plan=plan, selection=selection)
