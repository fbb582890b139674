"""`gpuwheel build` for a fleet: one machine, with its scheduler and its cache, serves all."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.machine import Machine
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import GpuwheelError, OutOfTime, UsageError
from gpuwheel.core.events import BuildEnded, BuildStarted, Emit
from gpuwheel.core.files import require_writable
from gpuwheel.ledger.files import SUPPORTING
from gpuwheel.matrix.fleet import fitting_cell
from gpuwheel.pipeline.build import check_flags
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.locked import Records, lock_fleet
from gpuwheel.pipeline.fleet.members import Members, open_members
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.fleet.plan import narrow_to_missing
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.fleet.schedule import Schedule, Share, make_schedule
from gpuwheel.pipeline.options import CellOptions, CompileOptions
from gpuwheel.pipeline.places import build_everywhere
from gpuwheel.pipeline.project_build import BuildOptions, ProjectBuild
from gpuwheel.pipeline.request import BUILDING, Request
from gpuwheel.pipeline.running import start_machine

_NOT_FOR_THIS_MACHINE = "no cell is for this machine"


def build_fleet(
    fleet: Fleet, cells: CellOptions, compiling: CompileOptions, options: BuildOptions, emit: Emit
) -> FleetReport[BuildReport]:
    """Read and plan each package, and build the cells that are for this machine."""
    started = time.time()
    check_flags(cells, compiling, options)
    records: Records = {}
    if options.locked:
        fleet, records = lock_fleet(fleet, options.locked)
    recorded = {}
    for name, by_cell in records.items():
        recorded[name] = [Cell.from_json(record.cell) for record in by_cell.values()]
    with open_members(fleet, cells, emit, BUILDING, recorded) as members:
        building = FleetBuild(members, compiling, options, records, started)
        schedule = make_schedule(members, building.narrow, in_parts=options.part is not None)
        return building.build(schedule, is_offline=cells.offline)


@dataclass(frozen=True)
class FleetBuild:
    """Builds the shares of a schedule, stage by stage."""

    members: Members
    compiling: CompileOptions
    options: BuildOptions
    records: Records
    started: float

    def narrow(self, package: Package, request: Request) -> tuple[Request, str]:
        """Cut a package's plan down to this run's work, and say why if there is none."""
        options = self.options
        if options.locked and package.name not in self.records:
            return request, "--locked has no record of it"
        if all(cell.platform is not Platform.current() for cell in request.plan.cells):
            return request, _NOT_FOR_THIS_MACHINE
        if options.missing:
            emit = self.members.events.of(package.name)
            cache_dir = self.compiling.cache_dir
            return narrow_to_missing(request, options.index, cache_dir, options.out, emit)
        return request, ""

    def build(self, schedule: Schedule, *, is_offline: bool) -> FleetReport[BuildReport]:
        """Build every share, and give each its report. One that fails stops no other."""
        if all(share.result.left_out == _NOT_FOR_THIS_MACHINE for share in schedule.shares):
            raise UsageError("there is nothing to build: no cell is for this machine")
        require_writable(self.options.out, "Choose another folder for the wheels with --out.")
        builds = self._project_builds(schedule.shares)
        emit = self.members.events.emit
        stopped_by: OutOfTime | KeyboardInterrupt | None = None
        try:
            if builds:
                emit(BuildStarted(sum(len(build.cells) for build in builds.values())))
                with start_machine(self.compiling, emit, is_offline=is_offline) as machine:
                    for stage in schedule.stages:
                        self._build_stage(machine, stage, builds)
        except (OutOfTime, KeyboardInterrupt) as error:
            stopped_by = error
        finally:
            emit(BuildEnded())
        for share, build in builds.items():
            if not share.result.error:
                share.result.report = build.report(stopped_by)
        return FleetReport([share.result for share in schedule.shares])

    def _project_builds(self, shares: Sequence[Share]) -> dict[Share, ProjectBuild]:
        builds = {}
        for share in shares:
            options = self.options
            if share.result.is_supporting:
                options = replace(options, out=options.out / SUPPORTING, part=None)
            records = self.records.get(share.package.name, {})
            if share.request and share.cells:
                with share.result.catching(share.emit):
                    builds[share] = ProjectBuild(
                        share.request, self.compiling, options, records, share.emit, self.started
                    )
        return builds

    def _build_stage(
        self, machine: Machine, stage: Sequence[Share], builds: Mapping[Share, ProjectBuild]
    ) -> None:
        with ExitStack() as stack:
            started: list[tuple[ProjectBuild, Run]] = []
            for share in stage:
                if share not in builds:
                    continue
                build = builds[share]
                with share.result.catching(share.emit):
                    run = stack.enter_context(build.running(machine, self.options.out))
                    wheels = _needed_wheels(share, builds)
                    started.append((build, replace(run, needed_wheels=wheels)))
            if started:
                build_everywhere(started)


def _needed_wheels(share: Share, builds: Mapping[Share, ProjectBuild]) -> dict[str, list[Path]]:
    """Return the wheels that each cell needs, by its id, and fail the cells that lack one."""
    build = builds[share]
    wheels: dict[str, list[Path]] = {cell.id: [] for cell in build.cells}
    built = {name: _built_by_cell(name, builds) for name in set().union(*share.needs.values())}
    for cell in build.unsettled(build.cells):
        for name in share.needs[cell.id]:
            fitting = fitting_cell(built[name], cell)
            if fitting is None:
                error = GpuwheelError(f"it needs {name} to build, which has failed")
                build.job.wheelhouse.start_log(cell)
                build.add(build.job.wheelhouse.failure(cell, error, 0))
                break
            wheels[cell.id].append(built[name][fitting].wheel)
    return wheels


def _built_by_cell(name: str, builds: Mapping[Share, ProjectBuild]) -> dict[Cell, Built]:
    """Return the wheels of one package so far, by each cell that they serve."""
    by_cell: dict[Cell, Built] = {}
    for share, build in builds.items():
        if share.package.name == name:
            for built in build.outcomes.built:
                by_cell |= dict.fromkeys((built.cell, *built.serves), built)
    return by_cell
