"""Hands a part of a run to the gpuwheel in a container, as plain data.

Settings hold functions, so they are sent as the text and the flags that they were read from, and
are read again inside. worker.py is the other side.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from gpuwheel.build.container.inside import Outside
from gpuwheel.build.container.launch import PreparedContainer
from gpuwheel.build.project import PreparedProject
from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.remote_cache import FolderCache
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell
from gpuwheel.matrix.replay import with_recorded_archs
from gpuwheel.pipeline.options import CompileOptions, ProjectOptions
from gpuwheel.pipeline.request import Request
from gpuwheel.pipeline.running import start_machine
from gpuwheel.settings.file import SettingsFile
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import for_pypi
from gpuwheel.sources.fetch import Snapshot
from gpuwheel.sources.project import read_project

_Result = TypeVar("_Result")

_ENTRY_POINT = "gpuwheel.cli.worker"


@dataclass(frozen=True)
class SettingsSource:
    """What the settings were read from, and the few facts that changed them afterwards."""

    file: SettingsFile | None
    options: ProjectOptions
    package: int | None  # This is the index of its table in [[packages]].
    recipe: SettingsFile | None
    stable_abi: bool  # It may have been found in the project.
    is_for_pypi: bool  # --index may have taken the place of the PyPI target.
    recorded_cells: Sequence[Cell]  # These keep the architectures that they were recorded with.
    new_torches: Sequence[compat.NewTorch]  # Asking again could give another answer, or none.

    @classmethod
    def of(cls, request: Request, cells: Sequence[Cell]) -> "SettingsSource":
        """Return the source of the request's settings, as far as they bear on `cells`."""
        return cls(
            file=request.settings_file,
            options=request.project_options,
            package=request.package.table if request.package else None,
            recipe=request.settings.recipe,
            stable_abi=request.settings.stable_abi,
            is_for_pypi=any(for_pypi(cell, request.settings.publish) for cell in cells),
            recorded_cells=cells if request.is_recorded else (),
            new_torches=compat.new_torches(),
        )

    def load(self) -> Settings:
        """Return the settings as they are outside."""
        compat.set_new_torches(self.new_torches)
        settings = self.options.load(self.file, self.package, self.recipe)
        settings = replace(settings, stable_abi=self.stable_abi)
        if not self.is_for_pypi:
            settings = replace(settings, publish=())
        if "archs" not in self.options.overridden_keys():
            settings = with_recorded_archs(settings, self.recorded_cells)
        return settings


@dataclass(frozen=True)
class RunSetup:
    """All that a container needs to open a run like the one outside.

    The source is fetched and patched, and its version worked out, only once and outside.
    """

    compiling: CompileOptions
    is_offline: bool
    settings: SettingsSource
    snapshot: Snapshot
    version: str | None
    epoch: int
    folder: Path
    needed_wheels: Mapping[str, Sequence[Path]]

    @classmethod
    def of(
        cls, run: Run, request: Request, compiling: CompileOptions, cells: Sequence[Cell]
    ) -> "RunSetup":
        """Return the setup for `cells`. Paths become absolute, and the time limit stays outside."""
        resources, project = run.machine.resources, run.project
        compiling = replace(compiling, cache_dir=resources.cache, time_limit=None)
        if isinstance(resources.shared, FolderCache):
            compiling = replace(compiling, shared_cache=str(resources.shared.folder))
        return cls(
            compiling=compiling,
            is_offline=request.cell_options.offline,
            settings=SettingsSource.of(request, cells),
            snapshot=project.snapshot,
            version=str(project.version) if project.version else None,
            epoch=project.epoch,
            folder=project.folder,
            needed_wheels=run.needed_wheels,
        )

    @contextmanager
    def open(self, outside: Outside) -> Iterator[Run]:
        """Open the run inside the container, with a coordinator of its own."""
        project = PreparedProject(
            settings=self.settings.load(),
            snapshot=self.snapshot,
            metadata=read_project(self.snapshot.folder),
            version=Version(self.version) if self.version else None,
            epoch=self.epoch,
            folder=self.folder,
        )
        # This folder is removed with that of the run outside, even if the container is killed.
        within = outside.run_folder / "inside"
        with start_machine(
            self.compiling, outside.send, is_offline=self.is_offline, within=within
        ) as machine:
            host = outside.image_host(machine.host)
            inside = replace(machine, host=host, folder=outside.run_folder)
            yield Run(inside, project, self.needed_wheels)


def run_in_container(
    container: PreparedContainer,
    setup: RunSetup,
    job: object,
    result_types: Sequence[type[_Result]],
    folders: Iterable[Path],
    terminal: Sequence[str] = (),
) -> Generator[_Result, None, None]:
    """Yield the results of a job that worker.py knows. The container can write to `folders`."""
    inputs = {"setup": setup, "job": job}
    return container.results(_ENTRY_POINT, inputs, result_types, folders, terminal)
