"""`gpuwheel plan` for a fleet."""

from pathlib import Path

from gpuwheel.core.events import Emit
from gpuwheel.pipeline.fleet.members import open_members
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.fleet.schedule import make_schedule
from gpuwheel.pipeline.missing import check_pypi_cells, only_missing, require_missing_for_index
from gpuwheel.pipeline.options import WHEELHOUSE, CellOptions
from gpuwheel.pipeline.plan import PlanOptions, PlanReport
from gpuwheel.pipeline.request import BUILDING, Request

PUBLISHED = "nothing is missing"


def plan_fleet(
    fleet: Fleet, cells: CellOptions, options: PlanOptions, emit: Emit
) -> FleetReport[PlanReport]:
    """Work out each package's cells, without building anything."""
    require_missing_for_index(options.index, missing=options.missing)
    with open_members(fleet, cells, emit, BUILDING) as members:

        def narrow(package: Package, request: Request) -> tuple[Request, str]:
            own_emit = members.events.of(package.name)
            check_pypi_cells(request, own_emit)
            if not options.missing:
                return request, ""
            return narrow_to_missing(
                request, options.index, options.cache_dir, WHEELHOUSE, own_emit
            )

        shares = make_schedule(members, narrow).shares
    for share in shares:
        if share.request and not share.result.error:
            is_all_published = share.result.left_out == PUBLISHED
            share.result.report = PlanReport(share.request.plan, is_all_published)
    return FleetReport([share.result for share in shares])


def narrow_to_missing(
    request: Request, index: str | None, cache_dir: Path | None, out: Path, emit: Emit
) -> tuple[Request, str]:
    """Cut the plan down to what some target lacks, and say so if that is nothing."""
    request = only_missing(request, index, cache_dir, out, emit)
    return request, "" if request.plan.cells else PUBLISHED
