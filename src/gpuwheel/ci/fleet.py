"""Divides the cells of a fleet among the jobs of one run. Each job works on one package."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuwheel.ci.jobs import (
    Batch,
    Job,
    combined_platforms,
    jobs_of,
    make_batches,
    most_batches,
    own_runner,
)
from gpuwheel.core.cell import Cell
from gpuwheel.matrix.fleet import fitting_cell
from gpuwheel.matrix.shards import Shard, apportion, pools_of, weight
from gpuwheel.settings.model import Settings
from gpuwheel.settings.selector import stands_for
from gpuwheel.settings.versions import OpenTorches


@dataclass(frozen=True)
class PlannedPackage:
    """One package's cells. It has none if it could not be planned."""

    name: str
    settings: Settings
    cells: Sequence[Cell] = ()
    requires: Sequence[str] = ()  # Its tests install these other packages of the fleet.


def merged_settings(top: Settings, packages: Sequence[Settings]) -> Settings:
    """Return settings from which a workflow gets every job and secret that a package needs."""
    merged = replace(top, suites=(), tasks=(), publish=(), build_wheels=False, combine=False)
    for own in packages:
        merged = replace(
            merged,
            suites=(*merged.suites, *own.suites),
            tasks=(*merged.tasks, *own.tasks),
            publish=(*merged.publish, *own.publish),
            build_wheels=merged.build_wheels or own.build_wheels,
            combine=merged.combine or own.combine,
        )
        if isinstance(own.torch, OpenTorches):  # Then all jobs must agree on the newest torch.
            merged = replace(merged, torch=own.torch)
    return merged


def plan_fleet_jobs(packages: Sequence[PlannedPackage], top: Settings) -> list[Job]:
    """Return every job of the packages, which share GitHub's limit on jobs."""
    planned = [package for package in packages if package.cells]
    claims = [_claim(package) for package in planned]
    fewest = sum(fewest for _, fewest, _ in claims)
    combine_jobs = sum(len(combined_platforms(each.cells, each.settings)) for each in planned)
    most = min((most_batches(each.settings, fewest, combine_jobs) for each in planned), default=0)
    batches: dict[str, list[Batch]] = {package.name: [] for package in packages}
    for package, count in zip(planned, apportion(claims, most), strict=True):
        for batch in make_batches(package.cells, package.settings, count):
            named = replace(batch, id=f"{package.name}.{batch.id}", package=package.name)
            batches[package.name].append(named)

    jobs = []
    for package in packages:
        if not package.cells:  # Its job fails in the same way, where people will see it.
            batch = Batch(package.name, Shard(1, 1), own_runner(top), (), package.name)
            jobs.append(Job("build", batch.id, batch, batch.runs_on, ()))
        others = [batch for name in package.requires for batch in batches.get(name, ())]
        own = []
        for batch in batches[package.name]:
            beside = [other.id for other in others if _has_wheel_for(other, batch)]
            own.append(replace(batch, tested_beside=beside))
        jobs += jobs_of(own, package.settings)
    return jobs


def _claim(package: PlannedPackage) -> tuple[int, int, int]:
    """Return the package's weight, the fewest batches that it needs and the most it can use."""
    pools = []
    for of_platform in pools_of(package.cells, package.settings).values():
        pools += of_platform
    return sum(map(weight, pools)), len(pools), sum(map(len, pools))


def _has_wheel_for(other: Batch, batch: Batch) -> bool:
    for cell in batch.cells:
        if any(fitting_cell(other.cells, served) for served in stands_for(cell)):
            return True
    return False
