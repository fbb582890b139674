"""What a command needs, and the request that it gets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.matrix.plan import Plan
from gpuwheel.matrix.selection import Selection
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.model import Settings
from gpuwheel.sources.location import Location
from gpuwheel.sources.project import Project

if TYPE_CHECKING:
    from gpuwheel.publish.missing import ProjectVersion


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
