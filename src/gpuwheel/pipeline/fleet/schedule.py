"""Works out which cells of which packages a run builds, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import Emit
from gpuwheel.matrix.fleet import fitting_cell
from gpuwheel.matrix.plan import NoCellMatches, Plan, whole_matrix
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
    needs: Sequence[str] = ()  # These packages are installed for its builds.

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
    graph = _needs_by_name(members, shares)
    stages = in_stages(graph)
    packages = {package.name: package for package in members.fleet.packages}
    for names in reversed(stages):  # A supporting cell may itself need others.
        for share in [share for share in shares if share.package.name in names]:
            share.needs = graph[share.package.name]
            with share.result.catching(share.emit):
                for name in share.needs:
                    _add_support(members, shares, share, packages[name], in_parts=in_parts)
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


def _needs_by_name(members: Members, shares: Sequence[Share]) -> dict[str, list[str]]:
    """Return what each package with work to do needs, and what those need in turn."""
    needs = Needs(members)
    graph: dict[str, list[str]] = {}
    for share in shares:
        waiting = [share.package] if share.cells else []
        with share.result.catching(share.emit):
            found = {}
            while waiting:
                package = waiting.pop(0)
                if package.name not in found:
                    needed = needs.to_build(package)
                    found[package.name] = [other.name for other in needed]
                    waiting += needed
            graph |= found
    return graph


def _add_support(
    members: Members, shares: list[Share], user: Share, needed: Package, *, in_parts: bool
) -> None:
    """Make sure that the run builds a wheel of `needed` for each cell of `user`."""
    request = members.any_request(needed)
    own = {share.result.is_supporting: share for share in shares if share.package == needed}
    planned = own[False].cells if False in own and not in_parts else ()
    supporting = list(own[True].cells) if True in own else []
    possible = [*request.plan.cells, *whole_matrix(request.settings, request.project)]
    for cell in user.cells:
        if fitting_cell([*planned, *supporting], cell):
            continue
        fitting = fitting_cell(possible, cell)
        if fitting is None:
            raise GpuwheelError(
                f"it needs {needed.name} to build, which has no cell that fits {cell.id}",
                f"Give {needed.name} that cell, or exclude it for {user.package.name}.",
            )
        supporting.append(fitting)
    if not supporting:
        return
    if True not in own:
        result: PackageReport[Any] = PackageReport(
            needed.name, request.project.version, is_supporting=True
        )
        own[True] = Share(needed, result, members.events.of(needed.name))
        shares.append(own[True])
    settings = replace(request.settings, publish=(), combine=False)  # Nobody installs it.
    own[True].request = replace(request, settings=settings, plan=Plan(tuple(supporting), (), ()))
