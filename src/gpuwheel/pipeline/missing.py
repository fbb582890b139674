"""How the publishing targets bear on a plan: --index, --missing, and what PyPI would refuse.

`plan` loads this module, so slow imports wait until they are used.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.matrix.plan import Plan
from gpuwheel.matrix.resolve import Skipped
from gpuwheel.pipeline import folders
from gpuwheel.pipeline.request import Request, require_cells
from gpuwheel.publish.combined_plan import planned_combinations
from gpuwheel.publish.variant import other_cuda, require_one_variant
from gpuwheel.settings.targets import for_pypi
from gpuwheel.sources.project import requirement_name

if TYPE_CHECKING:
    from gpuwheel.publish.targets.destination import Destination

_NOT_MISSING = "no target lacks it"


def with_index(request: Request, index: str | None) -> Request:
    """Return the request with the index of --index as its only target.

    An index that the settings also name keeps its keys.
    """
    if index is None:
        return request
    from gpuwheel.publish.targets.destination import tables_for_index

    tables = tables_for_index(index, request.settings.publish, request.base)
    return replace(request, settings=replace(request.settings, publish=tables))


@contextmanager
def open_destinations(request: Request) -> Iterator[list["Destination"]]:
    """Open each publishing target that is not switched off."""
    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.publish.targets.destination import open_destination

    configured = request.settings.publish
    if not configured:
        fix = "Pass --index DIR_OR_S3_URL, or add a [[publish]] table."
        raise UsageError("there is no publishing target", fix)
    tables = [table for table in configured if not table.is_off]
    if not tables:
        raise UsageError(f"every publishing target is switched off{configured[0].where('when')}")
    with cancelling(LocalHost()) as host:
        uv = Uv(host, folders.tools_dir() / "uv")
        yield [open_destination(table, request.settings, request.base, uv) for table in tables]


def only_missing(
    request: Request, index: str | None, cache_dir: Path | None, out: Path, emit: Emit
) -> Request:
    """Return the request, with its plan cut down to the cells that some target lacks.

    `out` is the folder for the wheels, which is no part of the source even if it lies there.
    """
    from gpuwheel.build.project import Source, identify
    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.publish.artifact import TO_ADD_A_BUILD
    from gpuwheel.publish.missing import ProjectVersion, find_lack

    settings, plan = request.settings, request.plan
    asking = with_index(request, index)
    cache = folders.cache_dir(cache_dir)
    source = Source(request.location, request.subdirectory, request.patches, {out.resolve()})
    with open_destinations(asking) as destinations, cancelling(LocalHost()) as host:
        name, version, commit = identify(source, settings, folders.tools_dir(), cache, host)
        if version is None:
            raise UsageError(
                "--missing needs the version, which this project works out only while it builds",
                "Set `version-command` to a command that prints it.",
            )
        wanted = ProjectVersion(name or request.package_name, version, commit)
        lack = find_lack(destinations, plan, wanted, settings)
    if lack.with_combined:
        text = (
            f"the combined wheels of {version.public} at {', '.join(lack.with_combined)} "
            "count as present, whichever builds they hold"
        )
        emit(Notice(f"{text}. {TO_ADD_A_BUILD}"))
    cells, skipped = [], list(plan.skipped)
    for cell in plan.cells:
        if cell in lack.cells:
            cells.append(cell)
        else:
            skipped.append(Skipped(cell, _NOT_MISSING, is_deliberate=True))
    plan = replace(plan, cells=tuple(cells), skipped=tuple(skipped))
    return replace(request, plan=plan, sought=wanted)


def warn_if_always_missing(request: Request, wheels: Mapping[Cell, Path], emit: Emit) -> None:
    """Say so if the next run with --missing would not recognise a wheel that this one has built."""
    from gpuwheel.publish.missing import would_be_found
    from gpuwheel.wheels.archive import WheelName

    sought = request.sought
    if sought is None:
        return
    for cell, wheel in wheels.items():
        name = WheelName.parse(wheel.name)
        is_nightly = cell.torch is not None and cell.torch.nightly  # It is meant to be built again.
        if is_nightly or would_be_found(name, cell, sought, request.settings):
            continue
        fix = "Set `version-command`, whose version the wheels then get."
        if sought.project and requirement_name(name.distribution) != sought.project:
            fix = "Give the source the wheel's name, with a patch."
        looked_for = f"{sought.project} {sought.version}".strip()
        text = f"--missing looks for {looked_for}, so it will build {wheel.name} again on every run"
        emit(Notice(text, warning=True, fix=fix))
        return


def require_missing_for_index(index: str | None, *, missing: bool) -> None:
    """Refuse --index alone, for a command that has it only for the sake of --missing."""
    if index is not None and not missing:
        raise UsageError("--index says where --missing looks, so it needs --missing")


def require_work(plan: Plan) -> None:
    """End the command if the plan has no cell, and say so if --missing is the cause."""
    if not plan.cells and any(skip.reason == _NOT_MISSING for skip in plan.skipped):
        raise UsageError("there is nothing to build: no target lacks a cell")
    require_cells(plan)


def check_pypi_cells(request: Request, emit: Emit) -> None:
    """Say before the build what `publish` would say after it."""
    require_one_variant(request.plan.cells, request.settings)
    if request.settings.combine:
        reasons = _check_combined_wheels(request)
    else:
        cells = [cell for cell in request.plan.cells if for_pypi(cell, request.settings.publish)]
        reasons = [reason for reason in map(other_cuda, cells) if reason]
    if reasons:
        fix = "`publish` will refuse it for PyPI, unless it is given --skip-gate pypi-cuda."
        emit(Notice(reasons[0], warning=True, fix=fix))


def _check_combined_wheels(request: Request) -> list[str]:
    """Raise if PyPI's `select` splits a combined wheel, and name the torches that one lacks."""
    from gpuwheel.publish.pypi_torches import planned_builds, unserved_torches

    reasons = []
    for table in request.settings.publish:
        if table.kind.takes_labels or table.is_off or not table.wheels:
            continue
        for combination in planned_combinations(request.plan):
            combination.require_all_or_none(table)
            if combination.is_taken_by(table):
                title = f"the combined wheel for Python {combination.python}"
                for torch in unserved_torches(planned_builds(combination.served)):
                    reasons.append(f"{title} will have no build for {torch}")
    return reasons
