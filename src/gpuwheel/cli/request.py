"""What a command is asked to work on: the source, its settings and their plan."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwheel.cli import IdleShard, output
from gpuwheel.cli.folders import tools_dir
from gpuwheel.cli.options import listed, parsed, settings_flags
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.host import cancelling
from gpuwheel.matrix.plan import ANOTHER_SHARD, Plan, make_plan
from gpuwheel.matrix.replay import replay_plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.matrix.selection import Selection
from gpuwheel.matrix.serving import after_patches, describe_findings, with_stable_abi
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.net.network import offline
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, Git, Location, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project


@dataclass(frozen=True)
class Request:
    settings: Settings
    project: Project
    plan: Plan  # empty where none was asked for
    selection: Selection  # which wheels belong to the cells that were asked for
    base: Path  # the folder of the settings file
    location: Location  # a Folder, once the source has been fetched
    subdirectory: str
    patches: tuple[Path, ...]
    origin: str  # names the source, the same from run to run
    users_folder: Path | None  # the source, where it is a folder of the user


@contextmanager
def open_request(
    source: str | None,
    options: dict[str, Any],
    recorded: Sequence[Cell] = (),
    *,
    planned: Callable[[Settings], bool] = lambda _settings: True,
    builds: bool = True,
) -> Iterator[Request]:
    """Read SOURCE and its settings, and plan. A source that was fetched lasts as long as the context.

    `recorded` are cells from the ledger, which then take the place of the matrix. `planned` says whether
    these settings need a plan at all. Of the shared flags, `options` needs only `config` and `profile`.
    `builds` is false for a command that takes the wheels of every platform.
    """
    given = parse_location(source or ".", Path.cwd())
    with fetched(given, is_offline=options.get("offline", False)) as root:
        yield _request(given, root, source, options, recorded, planned, builds=builds)


@contextmanager
def fetched(location: Location, *, is_offline: bool = False) -> Iterator[Path]:
    if isinstance(location, Folder):
        yield location.path
        return
    import tempfile  # these imports would double the time of a local `plan`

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


def _request(
    given: Location,
    root: Path,
    source: str | None,
    options: dict[str, Any],
    recorded: Sequence[Cell],
    planned: Callable[[Settings], bool],
    *,
    builds: bool,
) -> Request:
    subdirectory = given.subdirectory if isinstance(given, Git) else ""
    file = options["config"] or find_settings_file(project_folder(root, subdirectory))
    settings = load_settings(file, options["profile"] or None, settings_flags(options))
    base = file.resolve().parent if file else root
    location: Location = Folder(root)
    origin = str(root) if isinstance(given, Folder) else str(source)
    if settings.source and not (source and options["config"]):
        location = parse_location(settings.source, base)
        subdirectory = location.subdirectory if isinstance(location, Git) else ""
        origin = f"{origin} {settings.source}"
    subdirectory = str(Path(subdirectory, settings.subdirectory))
    # A remote `source` is not read, so that the plan needs no network and is the same for every command.
    folder = location.path if isinstance(location, Folder) else None
    project = read_project(project_folder(folder, subdirectory)) if folder else Project()

    if options.get("match") is not None:
        settings = _matching(settings, project, options)
    patches = tuple(base / patch for patch in settings.patches)
    project = after_patches(project, patches)
    if folder and (settings.torch or project.mentions_torch):
        settings = with_stable_abi(settings, project_folder(folder, subdirectory), recorded)
    plan, problems = Plan((), (), ()), list(_unknown_names(settings, base))
    flagged = {key for _, key, _ in settings_flags(options)}
    selection = Selection(settings, project, listed(options.get("only", ())), None, flagged)
    try:
        if recorded:
            settings, plan = replay_plan(recorded, selection)
        elif planned(settings):
            plan = make_plan(settings, project, selection.only, strict=options.get("strict", False))
    except UsageError as error:
        problems += error.problems if isinstance(error, SettingsError) else [error]
    if problems:
        raise problems[0] if len(problems) == 1 else SettingsError(problems)
    if options.get("shard") is not None:
        shard = parsed("--shard", Shard.parse, options["shard"])
        settings, plan = _sharded(settings, plan, shard, builds=builds)
        selection = replace(selection, shard={cell.id for cell in plan.cells})
    for warning in plan.warnings:
        output.warn(warning)
    finding = describe_findings(settings, project, plan.cells)
    if finding and not recorded:
        output.say(finding)
    return Request(
        settings,
        project,
        plan,
        selection,
        base,
        location,
        subdirectory,
        patches,
        origin,
        folder if isinstance(given, Folder) else None,
    )


def _unknown_names(settings: Settings, base: Path) -> Iterator[UsageError]:
    """Rules and files that the settings name, and that do not exist."""
    for layer in (settings, *(settings.under(override.layer) for override in settings.overrides)):
        if layer.waive:
            from gpuwheel.checks.judge import require_rules  # slow to import

            try:
                require_rules(layer.waive, layer.where("waive"))
            except UsageError as error:
                yield error
    for name in (name for name in settings.patches if not (base / name).is_file()):
        message = f"the patch {name} does not exist{settings.where('patches')}"
        yield UsageError(message, "Its path is relative to the settings file.")


def _matching(settings: Settings, project: Project, options: dict[str, Any]) -> Settings:
    from gpuwheel.hosts.local import LocalHost  # slow to import
    from gpuwheel.matrix.match import matching
    from gpuwheel.toolchain.python.inspection import find_interpreter, inspect_environment

    with cancelling(LocalHost()) as host:
        environment = inspect_environment(host, find_interpreter(options["match"], "--match"))
    if not environment.gpus and not options["arch"]:
        output.say(
            "this machine has no GPU, so the architectures are those of the settings; --arch chooses others"
        )
    return matching(settings, project, environment, [key for _, key, _ in settings_flags(options)])


def _sharded(
    settings: Settings,
    plan: Plan,
    shard: Shard,
    *,
    builds: bool,
) -> tuple[Settings, Plan]:
    """A command that `builds` has work only on this machine's platform, and any other on all."""
    taken, here = shard.pick(plan.cells, settings), Platform.current()
    maker = sdist_maker(plan.cells, settings)
    if maker and not (maker in taken and (maker.platform is here or not builds)):
        settings = replace(
            settings, publish=tuple(replace(target, sdist=False) for target in settings.publish)
        )
    rest = [cell for cell in plan.cells if cell not in taken]
    is_idle = any(cell.platform is here for cell in rest) and all(
        cell.platform is not here for cell in taken
    )
    return settings, replace(
        plan,
        cells=tuple(cell for cell in plan.cells if cell in taken),
        skipped=(*plan.skipped, *(Skipped(cell, ANOTHER_SHARD, chosen=True) for cell in rest)),
        is_idle_shard=(builds and is_idle) or bool(rest and not taken),
    )


def require_cells(plan: Plan) -> None:
    if plan.is_idle_shard:
        raise IdleShard
    if not plan.cells:
        reasons = dict.fromkeys(skip.reason for skip in plan.skipped)
        raise UsageError(
            "there is nothing to build: every combination is skipped", "\n".join(reasons)
        )
