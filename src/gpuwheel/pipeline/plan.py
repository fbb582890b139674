"""`gpuwheel plan`: which cells would be built, and why each other combination is skipped."""

from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.events import Emit
from gpuwheel.matrix.plan import Plan
from gpuwheel.pipeline.missing import check_pypi_cells, only_missing, require_missing_for_index
from gpuwheel.pipeline.options import WHEELHOUSE, CellOptions, ProjectOptions
from gpuwheel.pipeline.request import open_request, require_cells


@dataclass(frozen=True)
class PlanOptions:
    """The flags with which `plan` asks what has not been published yet."""

    missing: bool = False
    index: str | None = None
    cache_dir: Path | None = None


@dataclass(frozen=True)
class PlanReport:
    """The plan, and what it means if it has no cell."""

    plan: Plan
    is_all_published: bool  # There were cells, but --missing has left none.

    @property
    def exit_status(self) -> int:
        return 0

    def require_answer(self) -> None:
        """Raise if the settings give no cell. An idle shard, or nothing missing, is an answer."""
        if not (self.is_all_published or self.plan.is_idle_shard):
            require_cells(self.plan)


def plan(
    project: ProjectOptions, cells: CellOptions, options: PlanOptions, emit: Emit
) -> PlanReport:
    """Work out the cells, without building anything."""
    with open_request(project, cells, emit) as request:
        check_pypi_cells(request, emit)
        require_missing_for_index(options.index, missing=options.missing)
        wanted = request.plan
        if options.missing:
            wanted = only_missing(request, options.index, options.cache_dir, WHEELHOUSE, emit).plan
    return PlanReport(wanted, is_all_published=bool(request.plan.cells) and not wanted.cells)
