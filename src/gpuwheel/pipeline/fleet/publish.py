"""`gpuwheel publish` for a fleet. Each package passes the gates, or is refused, by itself."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Emit
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.matrix.plan import NoCellMatches
from gpuwheel.pipeline.fleet.members import Members, open_members
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.fleet.plan import narrow_to_missing
from gpuwheel.pipeline.fleet.report import FleetReport, PackageReport
from gpuwheel.pipeline.fleet.schedule import IN_OTHER_SHARDS
from gpuwheel.pipeline.fleet.wheels import FleetWheels
from gpuwheel.pipeline.options import WHEELHOUSE, CellOptions
from gpuwheel.pipeline.publish import PublishOptions, PublishReport, publish_wheels, publishing
from gpuwheel.pipeline.wheel_paths import find_wheels


def publish_fleet(
    wheels: Sequence[Path], fleet: Fleet, cells: CellOptions, options: PublishOptions, emit: Emit
) -> FleetReport[PublishReport]:
    """Publish each package's wheels among these files and folders, or else in wheelhouse/."""
    wheels_here = FleetWheels(fleet, find_wheels(wheels or [WHEELHOUSE]), emit)
    results = []
    with open_members(fleet, cells, emit, publishing(cells, options)) as members:
        for package in members.selected:
            result: PackageReport[PublishReport] = PackageReport(package.name)
            results.append(result)
            with result.catching(members.events.of(package.name)):
                try:
                    _publish(result, members, package, wheels_here.of(package), options)
                except NoCellMatches as error:
                    result.left_out = error.message
    return FleetReport(results)


def _publish(
    result: PackageReport[PublishReport],
    members: Members,
    package: Package,
    wheels: Sequence[RecordedWheel],
    options: PublishOptions,
) -> None:
    request = members.request(package)
    if request.plan.is_idle_shard:
        result.left_out = IN_OTHER_SHARDS
        return
    emit = members.events.of(package.name)
    if wheels:
        result.version = wheels[-1].wheel.name.version.public
        result.report = publish_wheels(request, wheels, options, emit, made={})
        return
    if "complete" in options.skip_gate:
        result.left_out = "it has no wheel here"
    elif options.missing and request.plan.cells:
        _, result.left_out = narrow_to_missing(request, options.index, None, WHEELHOUSE, emit)
    if not result.left_out:
        fix = "Build it. If it is published already, pass --missing."
        raise GpuwheelError("it has no wheel here", fix)
