"""`gpuwheel build`: builds each cell's wheel, on this machine or in a container."""

import time
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import OutOfTime, UsageError
from gpuwheel.core.events import BuildEnded, BuildStarted, Emit
from gpuwheel.ledger.builds import BuildRecord, had_no_recipe, newest_records
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.missing import only_missing, require_missing_for_index
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions
from gpuwheel.pipeline.places import build_everywhere
from gpuwheel.pipeline.project_build import BuildOptions, ProjectBuild, read_part
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.pipeline.running import start_machine
from gpuwheel.sources.location import parse_location
from gpuwheel.sources.naming import name_of


def build(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    options: BuildOptions,
    emit: Emit,
) -> BuildReport:
    """Read the project, plan its cells, and build those that are for this machine."""
    started = time.time()
    check_flags(cells, compiling, options)
    records = {}
    if options.locked:
        name = name_of(parse_location(project.source or ".", Path.cwd()))
        records = newest_records(options.locked, name)
    if had_no_recipe(records):
        project = project.without_recipes()
    recorded = [Cell.from_json(record.cell) for record in records.values()]
    with open_request(project, cells, emit, recorded=recorded) as request:
        return build_wheels(request, compiling, options, records, emit, started)


def check_flags(cells: CellOptions, compiling: CompileOptions, options: BuildOptions) -> None:
    """Refuse flags that cannot go together, before anything is fetched."""
    if options.locked and cells.match is not None:
        raise UsageError("--locked and --match each choose the tools, so give only one of them")
    require_missing_for_index(options.index, missing=options.missing)
    read_part(options, compiling)


def build_wheels(
    request: Request,
    compiling: CompileOptions,
    options: BuildOptions,
    records: Mapping[str, BuildRecord],
    emit: Emit,
    started: float,
) -> BuildReport:
    """Build the request's cells.

    `records` are those of --locked, by cell id, and `started` is when the command started.
    """
    if options.missing:
        request = only_missing(request, options.index, compiling.cache_dir, options.out, emit)
    project_build = ProjectBuild(request, compiling, options, records, emit, started)
    stopped_by: OutOfTime | KeyboardInterrupt | None = None
    try:
        emit(BuildStarted(len(project_build.cells)))
        with (
            start_machine(compiling, emit, is_offline=request.cell_options.offline) as machine,
            project_build.running(machine, options.out) as run,
        ):
            build_everywhere([(project_build, run)])
    except (OutOfTime, KeyboardInterrupt) as error:
        stopped_by = error
    finally:
        emit(BuildEnded())
    return project_build.report(stopped_by)
