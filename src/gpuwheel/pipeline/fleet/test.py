"""`gpuwheel test` for a fleet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.ledger.recorded_wheel import RecordedWheel, select_wheels
from gpuwheel.matrix.fleet import without_torch
from gpuwheel.pipeline.fleet.members import open_members
from gpuwheel.pipeline.fleet.packages import Fleet
from gpuwheel.pipeline.fleet.report import FleetReport, PackageReport
from gpuwheel.pipeline.fleet.wheels import FleetWheels
from gpuwheel.pipeline.options import CellOptions, listed
from gpuwheel.pipeline.request import ONLY_SETTINGS, Request
from gpuwheel.pipeline.test import (
    NothingToTest,
    TestOptions,
    TestReport,
    require_suites,
    run_tests,
)
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.settings.suites import IMPORTS, Suite


def test_fleet(
    wheels: Sequence[Path], fleet: Fleet, cells: CellOptions, options: TestOptions, emit: Emit
) -> FleetReport[TestReport]:
    """Test each package's wheels among these files and folders, or else those in wheelhouse/."""
    paths = find_wheels(wheels or [Path("wheelhouse")])
    options.selector()  # A mistake in a flag is reported before anything is fetched.
    wheels_here = FleetWheels(fleet, paths, emit)
    results = []
    suites: list[Suite] = []
    with open_members(fleet, cells, emit, ONLY_SETTINGS) as members:
        for package in members.selected:
            result: PackageReport[TestReport] = PackageReport(package.name)
            results.append(result)
            own_emit = members.events.of(package.name)
            with result.catching(own_emit):
                own = wheels_here.of(package)
                if not own:
                    result.left_out = "it has no wheel here"
                    continue
                request = members.any_request(package)
                suites += request.settings.suites
                selected = _selected(request, own, members.globs_of(package), wheels)
                _test(result, request, selected, options, own_emit)
    if all(result.left_out for result in results):
        require_suites(listed(options.suite), suites)
        raise UsageError("there is nothing to test: the flags and settings select no wheel")
    return FleetReport(results)


def _selected(
    request: Request, own: Sequence[RecordedWheel], only: Sequence[str], named: Sequence[Path]
) -> list[RecordedWheel]:
    selection = replace(request.selection, only=only)
    if not any(wheel.cell.torch for wheel in own):  # Its source, which would tell, was not read.
        selection = replace(selection, settings=without_torch(selection.settings))
    selected, _ = select_wheels(own, selection, exempt=set(named))
    return selected


def _test(
    result: PackageReport[TestReport],
    request: Request,
    wheels: Sequence[RecordedWheel],
    options: TestOptions,
    emit: Emit,
) -> None:
    """Run one package's suites on `wheels`. A suite that --suite names may be another's."""
    known = {IMPORTS, *(suite.name for suite in request.settings.suites)}
    names = tuple(name for name in listed(options.suite) if name in known)
    if options.suite and not names:
        result.left_out = "it has none of these suites"
        return
    if wheels:
        result.version = wheels[-1].wheel.name.version.public
    try:
        result.report = run_tests(request, wheels, replace(options, suite=names), emit)
    except NothingToTest as error:
        result.left_out = error.reason
