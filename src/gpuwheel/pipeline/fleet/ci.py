"""Plans the CI jobs of a fleet."""

from dataclasses import replace

from gpuwheel.ci.fleet import PlannedPackage, merged_settings, plan_fleet_jobs
from gpuwheel.ci.jobs import Job
from gpuwheel.core.events import Emit
from gpuwheel.pipeline.fleet.members import open_members
from gpuwheel.pipeline.fleet.needs import Needs
from gpuwheel.pipeline.fleet.packages import Fleet, Package
from gpuwheel.pipeline.fleet.report import FleetReport
from gpuwheel.pipeline.fleet.schedule import Share, make_schedule
from gpuwheel.pipeline.missing import check_pypi_cells
from gpuwheel.pipeline.options import CellOptions
from gpuwheel.pipeline.request import BUILDING, Request
from gpuwheel.settings.model import Settings
from gpuwheel.settings.selector import stands_for


def workflow_settings(fleet: Fleet) -> Settings:
    """Return the settings that the workflow is written from. This fetches no package."""
    options = fleet.options
    own = [options.load(options.config, package.table) for package in fleet.packages]
    return merged_settings(fleet.settings, own)


def fleet_jobs(fleet: Fleet, usual: Settings, emit: Emit) -> tuple[list[Job], int]:
    """Return the jobs of all packages, and the exit status of planning them.

    One workflow serves all events, so the [ci] table is that of the `usual` settings.
    """
    with open_members(fleet, CellOptions(), emit, BUILDING) as members:

        def check(package: Package, request: Request) -> tuple[Request, str]:
            check_pypi_cells(request, members.events.of(package.name))
            return request, ""

        shares = make_schedule(members, check).shares
        needs = Needs(members)
        packages = []
        for share in shares:
            if share.result.is_supporting or share.result.left_out:
                continue
            planned = PlannedPackage(share.package.name, usual)
            with share.result.catching(share.emit):
                if share.request and share.cells:
                    requires = _required_by(share, needs)
                    settings = replace(share.request.settings, ci=usual.ci)
                    planned = PlannedPackage(planned.name, settings, share.cells, requires)
            packages.append(planned)
    status = FleetReport([share.result for share in shares]).exit_status
    return plan_fleet_jobs(packages, usual), status


def _required_by(share: Share, needs: Needs) -> list[str]:
    """Name the packages that the test of any of the share's cells installs."""
    names = []
    for cell in share.cells:
        for served in stands_for(cell):
            names += [other.name for other in needs.to_run(share.package, served)]
    return list(dict.fromkeys(names))
