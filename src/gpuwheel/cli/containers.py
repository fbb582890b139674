"""Takes a command's flags into a container."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpuwheel.build.container.inside import Reopen
from gpuwheel.build.run import Run
from gpuwheel.cli.running import start_run
from gpuwheel.compiler.cache.remote_cache import FolderCache
from gpuwheel.core.events import Emit
from gpuwheel.pipeline.request import Request
from gpuwheel.sources.location import Folder


def reopening(request: Request, options: dict[str, Any], run: Run) -> Reopen:
    """Every flag holds inside as it does here. Paths become absolute, and the time limit is kept outside."""
    changed: dict[str, Any] = {"cache_dir": run.machine.resources.cache, "time_limit": None}
    changed["within"] = (
        run.machine.folder / "inside"
    )  # so that it goes with that, even if the container is killed
    if isinstance(run.machine.resources.shared, FolderCache):
        changed["shared_cache"] = str(run.machine.resources.shared.folder)
    return partial(_reopen, request, options | changed)


def _reopen(
    request: Request, options: dict[str, Any], empty: Path, emit: Emit
) -> AbstractContextManager[Run]:
    """The version is known by now, and none of the image's variables is dropped, so none is to be reported."""
    settings = replace(request.settings, version_command=None, environment_pass=("*",))
    sourceless = replace(
        request, settings=settings, location=Folder(empty), subdirectory="", patches=()
    )
    return start_run(sourceless, options, emit)
