"""`gpuwheel release` for a fleet. A package goes on to the next stage whatever the others do."""

import time
from collections.abc import Callable
from dataclasses import replace

from gpuwheel.core.events import Emit
from gpuwheel.ledger.recorded_wheel import open_built_wheels, with_latest_runs
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.fleet.build import FleetBuild
from gpuwheel.pipeline.fleet.members import open_members
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.fleet.report import FleetReport, PackageReport
from gpuwheel.pipeline.fleet.schedule import make_schedule
from gpuwheel.pipeline.missing import with_index
from gpuwheel.pipeline.options import CellOptions
from gpuwheel.pipeline.publish import publish_wheels, require_access
from gpuwheel.pipeline.release import ReleaseOptions, ReleaseReport
from gpuwheel.pipeline.request import BUILDING, Request
from gpuwheel.pipeline.test import run_tests


def release_fleet(
    fleet: Fleet,
    cells: CellOptions,
    options: ReleaseOptions,
    emit: Emit,
    build_ended: Callable[[FleetReport[BuildReport]], None],
) -> FleetReport[ReleaseReport]:
    """Build all packages, and then test and publish each that was built whole."""
    publishing = replace(options.publishing, missing=options.building.missing)
    options = replace(options, publishing=publishing)
    with open_members(fleet, cells, emit, BUILDING) as members:
        building = FleetBuild(members, options.compiling, options.building, {}, time.time())

        def narrow(package: Package, configured: Request) -> tuple[Request, str]:
            request = with_index(configured, publishing.index)
            require_access(request, publishing)  # A missing token is found before any build.
            return building.narrow(package, request)

        schedule = make_schedule(members, narrow)
        built = building.build(schedule, is_offline=cells.offline)
        build_ended(built)

        is_stopped = any(report.stopped_by for report in built.reports)
        results = []
        for share in schedule.shares:
            result: PackageReport[ReleaseReport] = replace(share.result, report=None)
            results.append(result)
            if share.request and share.result.report:
                result.report = ReleaseReport(share.result.report)
                if not (is_stopped or result.exit_status or result.is_supporting):
                    with result.catching(share.emit):
                        _test_and_publish(result, share.request, options, share.emit)
    return FleetReport(results)


def _test_and_publish(
    result: PackageReport[ReleaseReport], request: Request, options: ReleaseOptions, emit: Emit
) -> None:
    """Add each stage's report to `result`, up to the first stage that fails."""
    assert result.report
    built = result.report.build
    wheels = open_built_wheels(built.files, request.settings)
    tested = run_tests(request, wheels, options.testing, emit)
    result.report = ReleaseReport(built, tested)
    if tested.exit_status and "tests" not in options.publishing.skip_gate:
        return
    wheels = with_latest_runs(wheels)
    published = publish_wheels(request, wheels, options.publishing, emit, built.files)
    result.report = ReleaseReport(built, tested, published)
