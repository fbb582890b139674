"""Fits the settings to the project's recipe and source, and to the environment of --match."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwheel.core.cell import Cell
from gpuwheel.core.environment import Environment
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.matrix.serving import with_stable_abi
from gpuwheel.pipeline.fleet.fitting import fit_to_package, takes_torch_of
from gpuwheel.pipeline.options import ProjectOptions
from gpuwheel.pipeline.recipes import announce_recipe, choose_recipe
from gpuwheel.pipeline.request.fetching import fetched
from gpuwheel.pipeline.request.model import Request
from gpuwheel.settings.model import Settings
from gpuwheel.settings.recipes import find_recipe
from gpuwheel.sources.location import Git
from gpuwheel.sources.naming import name_of, version_of
from gpuwheel.sources.project import read_project


def with_recipe(request: Request, emit: Emit) -> Request:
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


def final_settings(
    request: Request, environment: Environment | None, recorded: Sequence[Cell], emit: Emit
) -> Settings:
    """Return the settings, changed by what the project and the environment of --match show."""
    settings, project, folder = request.settings, request.project, request.folder
    if request.package:
        settings = fit_to_package(settings, request.package, project, folder, emit)
    if environment:
        from gpuwheel.matrix.match import matching  # It is slow to import.

        flags = request.project_options.overridden_keys()
        uses_torch = bool(settings.torch) or project.mentions_torch
        if request.package:
            uses_torch = takes_torch_of(environment, settings, request.package, project, folder)
        settings = matching(settings, environment, flags, uses_torch=uses_torch)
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
