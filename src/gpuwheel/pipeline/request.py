"""What a command is asked to work on: the source, its settings and their plan."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.cell import Cell, Platform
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
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.pipeline.new_torches import with_new_torches
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed, parsed
from gpuwheel.pipeline.stopping import IdleShard
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, Git, Location, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project

if TYPE_CHECKING:
    from gpuwheel.publish.missing import ProjectVersion

_NO_PLAN = Plan((), (), ())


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
    base: Path  # The folder of the settings file.
    location: Location  # It is a Folder once the source has been fetched.
    subdirectory: str
    patches: tuple[Path, ...]
    origin: str  # A name for the source that is the same from run to run.
    users_folder: Path | None  # The source, if it is one of the user's own folders.
    sought: "ProjectVersion | None" = None  # This is what --missing has looked for.


@contextmanager
def open_request(
    project: ProjectOptions,
    cells: CellOptions,
    emit: Emit,
    *,
    recorded: Sequence[Cell] = (),
    planned: Callable[[Settings], bool] = lambda _settings: True,
    builds: bool = True,
) -> Iterator[Request]:
    """Read the source and its settings, and plan. A fetched source lasts as long as the context.

    `recorded` are cells from the ledger, which then take the place of the matrix. `planned` says
    whether these settings need a plan at all. `builds` is false for a command that takes the wheels
    of every platform.
    """
    given = parse_location(project.source or ".", Path.cwd())
    with fetched(given, is_offline=cells.offline) as root:
        request = _read(given, root, project, cells, recorded, emit)
        request = _with_plan(request, cells, recorded, planned)
        if cells.shard is not None:
            shard = parsed("--shard", Shard.parse, cells.shard)
            request = _only_shard(request, shard, builds=builds)
        for warning in request.plan.warnings:
            emit(Notice(warning, warning=True))
        finding = describe_findings(request.settings, request.project, request.plan.cells)
        if finding and not recorded:
            emit(Notice(finding))
        yield request


@contextmanager
def fetched(location: Location, *, is_offline: bool = False) -> Iterator[Path]:
    """Give the source as a folder. A remote one is downloaded, and removed afterwards."""
    if isinstance(location, Folder):
        yield location.path
        return
    import tempfile  # These imports would double the time of a local `plan`.

    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.sources.fetch import fetch

    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-source-") as scratch,
        cancelling(LocalHost()) as host,
    ):
        with offline(is_offline):
            root = fetch(location, Path(scratch).resolve(), Uv(host, tools_dir() / "uv"))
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
    root: Path,
    options: ProjectOptions,
    cells: CellOptions,
    recorded: Sequence[Cell],
    emit: Emit,
) -> Request:
    """Return the request without its plan. `root` is the folder that holds the `given` source."""
    subdirectory = _subdirectory(given)
    file = options.config or find_settings_file(project_folder(root, subdirectory))
    settings_file = SettingsFile.read(file) if file else None
    load = partial(load_settings, settings_file, options.profile or None, options.overrides())
    settings = with_new_torches(load, cells, emit)
    base = file.resolve().parent if file else root
    location: Location = Folder(root)
    origin = str(root) if isinstance(given, Folder) else str(options.source)
    if settings.source and not (options.source and options.config):
        location = parse_location(settings.source, base)
        subdirectory = _subdirectory(location)
        origin = f"{origin} {settings.source}"
    subdirectory = str(Path(subdirectory, settings.subdirectory))

    # A remote `source` is not read, so the plan needs no network and is the same for every command.
    folder, project = None, Project()
    if isinstance(location, Folder):
        folder = location.path
        project = read_project(project_folder(folder, subdirectory))
    if cells.match is not None:
        settings = _matching(settings, project, cells.match, options, emit)
    patches = tuple(base / patch for patch in settings.patches)
    project = after_patches(project, patches)
    if folder and (settings.torch or project.mentions_torch):
        settings = with_stable_abi(settings, project_folder(folder, subdirectory), recorded)
    return Request(
        project_options=options,
        cell_options=cells,
        settings_file=settings_file,
        settings=settings,
        project=project,
        is_recorded=bool(recorded),
        plan=_NO_PLAN,
        selection=Selection(settings, project, listed(cells.only), None, options.overridden_keys()),
        base=base,
        location=location,
        subdirectory=subdirectory,
        patches=patches,
        origin=origin,
        users_folder=folder if isinstance(given, Folder) else None,
    )


def _subdirectory(location: Location) -> str:
    return location.subdirectory if isinstance(location, Git) else ""


def _matching(
    settings: Settings, project: Project, match: str, options: ProjectOptions, emit: Emit
) -> Settings:
    """Return the settings, narrowed to the one cell for the environment of --match."""
    from gpuwheel.hosts.local import LocalHost  # These are slow to import.
    from gpuwheel.matrix.match import matching
    from gpuwheel.toolchain.python.inspection import find_interpreter, inspect_environment

    with cancelling(LocalHost()) as host:
        environment = inspect_environment(host, find_interpreter(match, "--match"))
    if not environment.gpus and not options.arch:
        text = (
            "this machine has no GPU, so the architectures are those of the settings; "
            "--arch chooses others"
        )
        emit(Notice(text))
    return matching(settings, project, environment, options.overridden_keys())


def _with_plan(
    request: Request,
    cells: CellOptions,
    recorded: Sequence[Cell],
    planned: Callable[[Settings], bool],
) -> Request:
    """Return the request with its plan, or raise every problem of the settings at once."""
    settings, plan = request.settings, request.plan
    problems = list(_unknown_names(settings, request.base))
    try:
        if recorded:
            settings, plan = replay_plan(recorded, request.selection)
        elif planned(settings):
            plan = make_plan(settings, request.project, request.selection.only, strict=cells.strict)
    except SettingsError as error:
        problems += error.problems
    except UsageError as error:
        problems.append(error)
    if len(problems) == 1:
        raise problems[0]
    if problems:
        raise SettingsError(problems)
    return replace(request, settings=settings, plan=plan)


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
