"""Works out which cells of which packages a run builds, and in which order."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit
from gpuwheel.matrix.fleet import fitting_cell
from gpuwheel.matrix.plan import NoCellMatches, Plan
from gpuwheel.pipeline.fleet.members import Members
from gpuwheel.pipeline.fleet.needs import Needs, in_stages
from gpuwheel.pipeline.fleet.packages import Package
from gpuwheel.pipeline.fleet.report import PackageReport
from gpuwheel.pipeline.request import Request, require_cells

IN_OTHER_SHARDS = "other shards have its cells"

# This cuts a package's plan down further, as --missing does. It says why if no cell is left.
Narrow = Callable[[Package, Request], tuple[Request, str]]


@dataclass(eq=False)
class Share:
    """The cells of one package that a run builds, for their own sake or for other packages."""

    package: Package
    result: PackageReport[Any]
    emit: Emit
    request: Request | None = None
    # These packages are installed for the build of each cell, by the cell's id.
    needs: dict[str, list[str]] = field(default_factory=dict)

    @property
    def cells(self) -> Sequence[Cell]:
        """The cells to build. There are none after an error."""
        if self.request is None or self.result.error or self.result.left_out:
            return ()
        return self.request.plan.cells


@dataclass
class Schedule:
    """The shares of a run. Those of one stage can be built together."""

    shares: list[Share] = field(default_factory=list)
    stages: list[list[Share]] = field(default_factory=list)


def make_schedule(members: Members, narrow: Narrow, *, in_parts: bool = False) -> Schedule:
    """Plan the selected packages, and add the cells that they need of others.

    A run `in_parts` makes no wheels, so every needed cell is then a supporting one.
    """
    shares = [_selected_share(members, package, narrow) for package in members.selected]
    _require_a_match(shares)
    _refuse_twins(shares)
    needs = Needs(members)
    stages = in_stages(_needs_by_name(needs, shares))
    for names in reversed(stages):  # A supporting cell may itself need others.
        for share in [share for share in shares if share.package.name in names]:
            with share.result.catching(share.emit):
                for needed, cells in _supporting_cells(needs, shares, share, in_parts=in_parts):
                    _add_support(members, shares, needed, cells)
    schedule = Schedule(shares)
    for names in stages:
        schedule.stages.append([share for share in shares if share.package.name in names])
    return schedule


def _selected_share(members: Members, package: Package, narrow: Narrow) -> Share:
    share = Share(package, PackageReport(package.name), members.events.of(package.name))
    result = share.result
    with result.catching(share.emit):
        try:
            request = members.request(package)
        except NoCellMatches as error:
            result.left_out = error.message
            return share
        result.version = request.project.version
        if request.plan.is_idle_shard:
            result.left_out = IN_OTHER_SHARDS
        else:
            require_cells(request.plan)
            request, result.left_out = narrow(package, request)
        share.request = request
    return share


def _require_a_match(shares: Sequence[Share]) -> None:
    if all(share.request is None and not share.result.error for share in shares):
        reasons = dict.fromkeys(share.result.left_out for share in shares)
        raise UsageError("there is nothing to build for any package", "\n".join(reasons))


def _refuse_twins(shares: Sequence[Share]) -> None:
    """Fail each package whose wheels would have the same names as those of an earlier one."""
    makers: dict[object, Share] = {}
    for share in shares:
        with share.result.catching(share.emit):
            for cell in share.cells:
                assert share.request
                project, settings = share.request.project, share.request.settings
                wheel = (project.name, project.version, cell.id, settings.local_version)
                first = makers.setdefault(wheel, share)
                if project.name and first is not share:
                    message = f"it is {project.name}, as {first.package.name} is"
                    raise UsageError(message, "Give one of them its own `local-version`.")


def _needs_by_name(needs: Needs, shares: Sequence[Share]) -> dict[str, list[str]]:
    """Return what each package with work to do needs, and what those need in turn."""
    graph: dict[str, list[str]] = {}
    for share in shares:
        waiting = [(share.package, cell) for cell in share.cells]
        seen = set()
        with share.result.catching(share.emit):
            while waiting:
                package, cell = waiting.pop(0)
                if (package.name, cell) in seen:
                    continue
                seen.add((package.name, cell))
                names = graph.setdefault(package.name, [])
                for needed in needs.to_build(package, cell):
                    if needed.name not in names:
                        names.append(needed.name)
                    graph.setdefault(needed.name, [])
                    fitting = needs.cell_beside(needed, cell)
                    if fitting:
                        waiting.append((needed, fitting))
    return graph


def _supporting_cells(
    needs: Needs, shares: Sequence[Share], user: Share, *, in_parts: bool
) -> list[tuple[Package, list[Cell]]]:
    """Note what each cell of `user` needs, and return the cells of that which no share builds."""
    planned: dict[str, list[Cell]] = defaultdict(list)
    for share in shares:
        if share.result.is_supporting or not in_parts:
            planned[share.package.name] += share.cells
    lacking: dict[str, tuple[Package, list[Cell]]] = {}
    for cell in user.cells:
        packages = needs.to_build(user.package, cell)
        user.needs[cell.id] = [needed.name for needed in packages]
        for needed in packages:
            if fitting_cell(planned[needed.name], cell):
                continue
            fitting = needs.cell_beside(needed, cell)
            if fitting is None:
                raise GpuwheelError(
                    f"it needs {needed.name} to build, which has no cell that fits {cell.id}",
                    f"Give {needed.name} that cell, or exclude it for {user.package.name}.",
                )
            planned[needed.name].append(fitting)
            _, cells = lacking.setdefault(needed.name, (needed, []))
            cells.append(fitting)
    return list(lacking.values())


def _add_support(
    members: Members, shares: list[Share], needed: Package, cells: Sequence[Cell]
) -> None:
    """Add cells to the share of `needed` that is only built for other packages."""
    request = members.any_request(needed)
    for share in shares:
        if share.package == needed and share.result.is_supporting:
            break
    else:
        result: PackageReport[Any] = PackageReport(
            needed.name, request.project.version, is_supporting=True
        )
        share = Share(needed, result, members.events.of(needed.name))
        shares.append(share)
    settings = replace(request.settings, publish=(), combine=False)  # Nobody installs it.
    share.request = replace(request, settings=settings, plan=Plan((*share.cells, *cells), (), ()))
