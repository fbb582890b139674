"""Makes a request, one step after another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuwheel.core.cell import Cell
from gpuwheel.core.environment import Environment
from gpuwheel.core.events import Emit, Notice
from gpuwheel.matrix.serving import describe_findings
from gpuwheel.matrix.shards import Shard
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, parsed
from gpuwheel.pipeline.request.fetching import fetched
from gpuwheel.pipeline.request.fitting import final_settings, matched_environment, with_recipe
from gpuwheel.pipeline.request.model import BUILDING, Purpose, Request
from gpuwheel.pipeline.request.planning import only_shard, with_plan
from gpuwheel.pipeline.request.reading import read_request
from gpuwheel.sources.location import Folder, parse_location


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
        request = read_request(given, root, project, cells, package, emit)
        if purpose.reads_source and request.settings.recipes:
            request = with_recipe(request, emit)
        if cells.match is not None and environment is None:
            environment = matched_environment(cells.match, project, emit)
        settings = final_settings(request, environment, recorded, emit)
        request = with_plan(request, settings, recorded, purpose.planned)
        if cells.shard is not None:
            shard = parsed("--shard", Shard.parse, cells.shard)
            request = only_shard(request, shard, builds=purpose.builds)
        for warning in request.plan.warnings:
            emit(Notice(warning, warning=True))
        finding = describe_findings(request.settings, request.project, request.plan.cells)
        if finding and not recorded:
            emit(Notice(finding))
        yield request
