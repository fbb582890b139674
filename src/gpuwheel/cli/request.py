"""The arguments that `plan`, `build` and `exec` share, and the plan that they ask for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpuwheel.cli import IdleShard, output
from gpuwheel.cli.folders import cache_dir_option, tools_dir
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.matrix.plan import Plan, make_plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.settings.kinds import as_list
from gpuwheel.settings.loader import find_settings_file, load_settings
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Folder, Git, Location, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project

if TYPE_CHECKING:
    from gpuwheel.core.host import Host

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each flag, the setting that it replaces, and an example.
_AXIS_FLAGS = {
    "python": ("python", "3.12,3.14t"),
    "torch": ("torch", "2.10,2.11"),
    "cuda": ("cuda", "12.8,13.0"),
    "rocm": ("rocm", "7.1"),
    "arch": ("archs", "8.0,9.0a,12.0+PTX"),
}


def together(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    """One decorator for several options, which --help lists in this order."""
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


settings_options = together(
    click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="The settings file."),
    click.option("--profile", metavar="NAME", help="Lay [profiles.NAME] over the settings."),
)
shared_options = together(
    settings_options,
    *(
        click.option(f"--{flag}", multiple=True, metavar="LIST", help=f"Replaces `{key}`, as in {example}.")
        for flag, (key, example) in _AXIS_FLAGS.items()
    ),
    click.option("--env", multiple=True, metavar="KEY=VALUE", help="A variable for the build."),
    click.option("--only", multiple=True, metavar="GLOB", help="Take only the cells with such an id."),
    click.option("--shard", metavar="I/N", help="Take only the I-th of N parts, divided by shared compile work."),
    click.option("--strict", is_flag=True, help="Fail if an axis value yields no cell."),
    cache_dir_option,
    click.option("--no-cache", is_flag=True, help="Reuse no compile step."),
    click.option("--jobs", "-j", type=click.IntRange(min=1), help="Compile steps at a time [default: cores]."),
    click.option("--memory", metavar="SIZE", help="Memory for compile steps, such as 7G [default: what is free]."),
    output.json_option,
)


@dataclass(frozen=True)
class Request:
    settings: Settings
    project: Project
    plan: Plan  # empty where none was asked for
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
    recorded: Sequence[Mapping[str, Any]] = (),
    *,
    planned: Callable[[Settings], bool] = lambda _settings: True,
) -> Iterator[Request]:
    """Read SOURCE and its settings, and plan. A source that was fetched lasts as long as the context.

    `recorded` are cells from the ledger, which then take the place of the matrix. `planned` says whether
    these settings need a plan at all. Of the shared flags, `options` needs only `config` and `profile`.
    """
    options = _replaying(options, recorded) if recorded else options
    given = parse_location(source or ".", Path.cwd())
    if isinstance(given, Folder):
        yield _request(given, given.path, source, options, planned)
        return
    import tempfile  # these imports would double the time of a local `plan`

    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.sources.fetch import fetch
    from gpuwheel.sources.uv import Uv

    with tempfile.TemporaryDirectory(prefix="gpuwheel-source-") as scratch, cancelling(LocalHost()) as host:
        root = fetch(given, Path(scratch).resolve(), Uv(host, tools_dir() / "uv"))
        yield _request(given, root, source, options, planned)


@contextmanager
def cancelling(host: "Host") -> Iterator["Host"]:
    try:
        yield host
    finally:
        host.cancel()


def _request(
    given: Location, root: Path, source: str | None, options: dict[str, Any], planned: Callable[[Settings], bool]
) -> Request:
    subdirectory = given.subdirectory if isinstance(given, Git) else ""
    file = options["config"] or find_settings_file(project_folder(root, subdirectory))
    settings = load_settings(file, options["profile"] or None, _flags(options))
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

    plan = Plan((), (), ())
    if planned(settings):
        plan = make_plan(settings, project, _globs(options), strict=options.get("strict", False))
    if options.get("shard") is not None:
        settings, plan = _sharded(settings, plan, parsed("--shard", Shard.parse, options["shard"]))
    for layer in (settings, *(settings.under(override.layer) for override in settings.overrides)):
        if layer.waive:
            from gpuwheel.checks.judge import require_rules  # slow to import

            require_rules(layer.waive, layer.where("waive"))
    for warning in plan.warnings:
        output.warn(warning)
    patches = tuple(base / patch for patch in settings.patches)
    for name, patch in zip(settings.patches, patches, strict=True):
        if not patch.is_file():
            message = f"the patch {name} does not exist{settings.where('patches')}"
            raise UsageError(message, "Its path is relative to the settings file.")
    return Request(
        settings,
        project,
        plan,
        base,
        location,
        subdirectory,
        patches,
        origin,
        folder if isinstance(given, Folder) else None,
    )


def _sharded(settings: Settings, plan: Plan, shard: Shard) -> tuple[Settings, Plan]:
    taken, here = shard.pick(plan.cells, settings), Platform.current()
    maker = sdist_maker(plan.cells, settings)
    if maker and not (maker in taken and maker.platform is here):
        settings = replace(settings, publish=tuple(replace(target, sdist=False) for target in settings.publish))
    rest = [cell for cell in plan.cells if cell not in taken]
    is_idle = any(cell.platform is here for cell in rest) and all(cell.platform is not here for cell in taken)
    return settings, replace(
        plan,
        cells=tuple(cell for cell in plan.cells if cell in taken),
        skipped=(*plan.skipped, *(Skipped(cell, "another shard has it", chosen=True) for cell in rest)),
        is_idle_shard=is_idle or bool(rest and not taken),
    )


def _replaying(options: dict[str, Any], cells: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The flags that plan `cells` again, whatever the settings' axes say by now. Flags that were given stay."""

    def values(*keys: str) -> list[str]:
        return [str(value) for cell in cells for key in keys for value in as_list(cell.get(key)) if value]

    cudas = [
        cell["toolkit"] if str(cell["toolkit"]).startswith(cell["cuda"]) else cell["cuda"]
        for cell in cells
        if cell.get("cuda")
    ]
    recorded = {"python": values("python", "also_pythons"), "torch": values("torch", "also_torches"), "cuda": cudas}
    targets = {(*cell.get("archs", ()), *(f"compute_{arch}" for arch in cell.get("ptx", ()))) for cell in cells} - {()}
    if len(targets) == 1:
        recorded["arch"] = list(*targets)
    ids = [cell["id"] for cell in cells if any(fnmatchcase(cell["id"], glob) for glob in _globs(options) or ["*"])]
    if not ids:
        raise UsageError("--only matches none of the cells that --locked has records of")
    return options | {flag: options[flag] or value for flag, value in recorded.items()} | {"only": ids}


def _globs(options: dict[str, Any]) -> list[str]:
    return [glob.strip() for text in options.get("only", ()) for glob in text.split(",")]


def _flags(options: dict[str, Any]) -> list[tuple[str, str, object]]:
    flags: list[tuple[str, str, object]] = [
        (f"--{flag}", key, list(options[flag])) for flag, (key, _) in _AXIS_FLAGS.items() if options.get(flag)
    ]
    for assignment in options.get("env", ()):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--env takes KEY=VALUE, not {assignment!r}")
        flags.append(("--env", "environment", {name: value}))
    return flags


def parsed(flag: str, parse: Callable[[Any], _T], text: object) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{error} ({flag})") from None


def require_cells(plan: Plan) -> None:
    if plan.is_idle_shard:
        raise IdleShard
    if not plan.cells:
        reasons = dict.fromkeys(skip.reason for skip in plan.skipped)
        raise UsageError("there is nothing to build: every combination is skipped", "\n".join(reasons))
