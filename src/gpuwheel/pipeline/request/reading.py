"""Finds the settings and the project that the options name, and reads them."""

from functools import partial
from pathlib import Path

from gpuwheel.core.events import Emit
from gpuwheel.matrix.plan import Plan
from gpuwheel.matrix.selection import Selection
from gpuwheel.matrix.serving import after_patches
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.new_torches import with_new_torches
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed
from gpuwheel.pipeline.request.model import Request
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.loader import find_settings_file
from gpuwheel.sources.location import Folder, Git, Location, parse_location
from gpuwheel.sources.project import Project, project_folder, read_project

_NO_PLAN = Plan((), (), ())


def read_request(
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
