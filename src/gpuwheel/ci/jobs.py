"""Divides the cells among the jobs of one run. The workflow's first job does this."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gpuwheel import ci_service
from gpuwheel.ci_service import CiEvent
from gpuwheel.core import compat
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import UsageError
from gpuwheel.matrix.combining import why_not_combined
from gpuwheel.matrix.shards import Shard, apportion, divide, pools_of, weight
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite

MAX_JOBS = 256
PYTHON = "3.12"
# In the id of a part's job, this follows the id of its build, and comes before its number.
PART_SUFFIX = ".part"
_HOSTED_SECONDS = 6 * 3600
HOSTED = {
    Platform.LINUX_X86_64: "ubuntu-24.04",
    Platform.LINUX_AARCH64: "ubuntu-24.04-arm",
    Platform.WIN_AMD64: "windows-2022",
}

# Each stage is one job of the workflow, with a matrix.
# Suites whose runner needs secrets, as Modal does, have their own, so that no other job gets them.
Stage = Literal["compile", "build", "combine", "task", "test", "test-modal"]
STAGES: tuple[Stage, ...] = ("compile", "build", "combine", "task", "test", "test-modal")
RunsOn = tuple[str, ...]
PublishMode = Literal["live", "dry-run", ""]


@dataclass(frozen=True)
class Batch:
    """The cells of one shard on one platform."""

    id: str  # It names the artifacts and the cache, so it stays the same as other cells change.
    shard: Shard
    runs_on: RunsOn
    cells: Sequence[Cell]
    package: str = ""  # In a fleet, the cells are of this package.
    tested_beside: Sequence[str] = ()  # Its tests also need the wheels of these batches.


@dataclass(frozen=True)
class Job:
    """One row of a stage's matrix."""

    stage: Stage
    id: str
    batch: Batch
    runs_on: RunsOn
    cells: Sequence[Cell]
    names: Sequence[str] = ()  # These name its task, or its suites.
    part: Shard | None = None  # A job of the stage "compile" compiles this part of each cell.
    sources: Sequence[str] = ()  # A job of the stage "combine" takes the wheels of these batches.


@dataclass(frozen=True)
class RunPlan:
    """What one run of the workflow does."""

    jobs: Sequence[Job]
    left_out: Sequence[Job]  # These jobs need Modal's secrets, which this run does not get.
    publish: PublishMode
    restores_cache: bool


def plan_run(jobs: Sequence[Job], settings: Settings, unfinished: Path | None = None) -> RunPlan:
    """Plan the run of these jobs for the current event.

    With `unfinished`, plan only the builds whose id is the name of a file in that folder.
    """
    cells = [cell for job in jobs if job.stage == "build" for cell in job.cells]
    if unfinished:
        jobs = [job for job in jobs if job.stage == "build" and (unfinished / job.id).exists()]
    left_out = [job for job in jobs if job.stage == "test-modal" and ci_service.withholds_secrets()]
    jobs = [job for job in jobs if job not in left_out]
    publish = _publish_mode(cells, settings, ci_service.event())
    cache = settings.ci.cache
    restores_cache = cache == "always" or (cache == "safe" and publish != "live")
    return RunPlan(jobs, left_out, publish, restores_cache)


def pull_request_profile(settings: Settings, profile: str | None) -> str | None:
    """Return the profile of pull requests, or None if they use `profile` as other runs do."""
    chosen = settings.ci.pull_request_profile
    if chosen is None and not profile and "pr" in settings.profiles:
        chosen = "pr"
    if chosen and chosen != profile and settings.ci.pull_requests:
        return chosen
    return None


def own_runner(settings: Settings) -> RunsOn:
    """Return the runner of the jobs that need no compiler and no GPU."""
    return settings.ci.runs_on or (HOSTED[Platform.LINUX_X86_64],)


def plan_jobs(cells: Sequence[Cell], settings: Settings) -> list[Job]:
    """Return every job that builds, tests or runs a task for these cells."""
    fewest = sum(map(len, pools_of(cells, settings).values()))
    most = most_batches(settings, fewest, len(combined_platforms(cells, settings)))
    return jobs_of(make_batches(cells, settings, most), settings)


def jobs_of(batches: Sequence[Batch], settings: Settings) -> list[Job]:
    """Return the jobs for the batches of one project.

    A batch's tests also run its own builds in the combined wheels, on the runners that suit them.
    """
    combine_jobs = list(_combine_jobs(batches, settings))
    jobs = []
    for batch in batches:
        combined = [job.id for job in combine_jobs if batch.id in job.sources]
        jobs += _jobs_of_batch(
            replace(batch, tested_beside=[*batch.tested_beside, *combined]), settings
        )
    return jobs + combine_jobs


def combined_platforms(cells: Sequence[Cell], settings: Settings) -> dict[Platform, list[Cell]]:
    """Return the cells that go into combined wheels, by platform."""
    by_platform = defaultdict(list)
    if settings.combine and settings.build_wheels:
        for cell in cells:
            if why_not_combined(cell) is None:
                by_platform[cell.platform].append(cell)
    return by_platform


def _combine_jobs(batches: Sequence[Batch], settings: Settings) -> Iterator[Job]:
    """Yield a job for each platform that has combined wheels. Any machine can make those."""
    all_cells = [cell for batch in batches for cell in batch.cells]
    for platform, cells in combined_platforms(all_cells, settings).items():
        sources = [batch.id for batch in batches if not set(cells).isdisjoint(batch.cells)]
        package = batches[0].package
        job_id = f"{package}.combined-{platform}".removeprefix(".")
        batch = Batch(job_id, Shard(1, 1), own_runner(settings), cells, package)
        yield Job("combine", job_id, batch, batch.runs_on, cells, sources=sources)


def _jobs_of_batch(batch: Batch, settings: Settings) -> list[Job]:
    """Return the jobs that build, test or run a task for one batch."""
    jobs: list[Job] = []
    if settings.build_wheels:
        jobs += _compile_jobs(batch, settings.ci.parts)
        jobs.append(Job("build", batch.id, batch, batch.runs_on, batch.cells))
        jobs += _test_jobs(batch, settings)
    for task in settings.tasks:
        selected = [cell for cell in batch.cells if task.select.matches(cell)]
        if selected:
            job_id = f"{task.name}-{batch.id}"
            jobs.append(Job("task", job_id, batch, batch.runs_on, selected, [task.name]))
    return jobs


def _compile_jobs(batch: Batch, count: int) -> Iterator[Job]:
    """Yield a job for each of `count` parts, unless the build's own job compiles everything."""
    if count == 1 or batch.cells[0].platform is Platform.WIN_AMD64:  # Nothing is cached there.
        return
    for number in range(1, count + 1):
        job_id = f"{batch.id}{PART_SUFFIX}{number}"
        yield Job("compile", job_id, batch, batch.runs_on, batch.cells, part=Shard(number, count))


def make_batches(cells: Sequence[Cell], settings: Settings, most: int) -> list[Batch]:
    """Divide each platform's cells into shards, which are at most so many in all."""
    pools_by_platform = pools_of(cells, settings)
    claims = []
    for pools in pools_by_platform.values():
        total_weight = sum(weight(pool) for pool in pools)
        claims.append((total_weight, len(pools), sum(map(len, pools))))
    counts = apportion(claims, most)

    batches = []
    for (platform, pools), count in zip(pools_by_platform.items(), counts, strict=True):
        for number, shard_cells in enumerate(divide(pools, count), 1):
            ids_without_python = {cell.id.partition("-")[2] for cell in shard_cells}
            batch_id = ids_without_python.pop() if len(ids_without_python) == 1 else platform
            runs_on = settings.for_cell(shard_cells[0]).runs_on or (HOSTED[platform],)
            batches.append(Batch(batch_id, Shard(number, count), runs_on, shard_cells))
    return list(_with_unique_ids(batches))


def _with_unique_ids(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Add the shard to each id that several batches share."""
    uses = Counter(batch.id for batch in batches)
    for batch in batches:
        if uses[batch.id] > 1:
            yield replace(batch, id=f"{batch.id}-{batch.shard.number}of{batch.shard.count}")
        else:
            yield batch


def most_batches(settings: Settings, fewest: int, combine_jobs: int) -> int:
    """Return how many batches keep the run within MAX_JOBS, even if every follow-up is needed."""
    ci = settings.ci
    jobs_per_batch = len(settings.tasks)
    if settings.build_wheels:
        build_jobs = 1 + ci.follow_ups
        if ci.parts > 1:
            build_jobs += ci.parts
        # One more job imports the wheels that no suite selects.
        test_jobs = len({(suite.runner, suite.runs_on) for suite in settings.suites}) + 1
        jobs_per_batch += build_jobs + test_jobs
    plan_and_publish_jobs = 2 + ci.follow_ups
    most = (MAX_JOBS - plan_and_publish_jobs - combine_jobs) // max(jobs_per_batch, 1)
    if most < fewest:
        raise UsageError(
            f"{fewest} kinds of runner, with up to {jobs_per_batch} jobs each, "
            f"are more than GitHub's {MAX_JOBS} jobs",
            "Use fewer tasks, parts, follow-ups or values of `runs-on`, "
            "or give some cells a workflow of their own.",
        )
    return min(most, ci.max_jobs or most)


def _runner_for(suite: Suite, batch: Batch, settings: Settings) -> RunsOn:
    if suite.runs_on:
        return suite.runs_on
    if suite.runner_kind.is_remote:
        return own_runner(settings)
    return batch.runs_on


def _test_jobs(batch: Batch, settings: Settings) -> Iterator[Job]:
    """Yield one test job for each runner.

    As in `gpuwheel test`, a wheel that no suite selects is still imported.
    """
    suites_by_job: dict[tuple[Stage, RunsOn], list[str]] = defaultdict(list)
    untested = set(batch.cells)
    for suite in settings.suites:
        selected = {cell for cell in batch.cells if suite.select.takes_wheel_of(cell)}
        if selected:
            stage: Stage = "test-modal" if suite.runner_kind.secrets else "test"
            suites_by_job[stage, _runner_for(suite, batch, settings)].append(suite.name)
            untested -= selected
    if untested and not any(map(compat.is_for_vendor_torch, batch.cells)):
        suites_by_job["test", batch.runs_on].append(IMPORTS)
    for number, ((stage, runs_on), suites) in enumerate(suites_by_job.items(), 1):
        job_id = f"{batch.id}-{number}" if len(suites_by_job) > 1 else batch.id
        yield Job(stage, job_id, batch, runs_on, batch.cells, suites)


def predict_problems(jobs: Sequence[Job], settings: Settings) -> Iterator[str]:
    """Yield a warning for each thing that will go wrong in a run, as far as the settings show."""
    ci = settings.ci
    if ci.timeout > _HOSTED_SECONDS and any(_is_hosted(job.batch.runs_on) for job in jobs):
        where = ci.where("timeout")
        yield f"GitHub ends a job on its own runners after 6h; use `follow-ups`{where}"
    if not settings.python:
        yield f"the jobs build for Python {PYTHON}, which runs gpuwheel there; set `python`"
    for suite in settings.suites:
        for job in jobs:
            if job.stage.startswith("test") and suite.name in job.names:
                yield from _suite_warnings(suite, job)
    for target in settings.publish:
        if target.is_in_folder and not target.is_off and not ci.runs_on:
            where = target.where("url")
            yield f"a folder on GitHub's runner is lost when the job ends; set `ci.runs-on`{where}"


def _suite_warnings(suite: Suite, job: Job) -> Iterator[str]:
    runner = job.runs_on[0]
    if _is_hosted(job.runs_on):
        if suite.gpu and not suite.runner_kind.is_remote:
            yield f"the suite {suite.name} needs a GPU, which {runner} lacks; give it `runs-on`"
        if suite.runner_kind.needs_login:
            yield f"the suite {suite.name} needs a login, which {runner} lacks; give it `runs-on`"
    if job.cells[0].platform is Platform.WIN_AMD64 and not suite.runner_kind.is_native:
        yield (
            f"the suite {suite.name} selects wheels for Windows, "
            "which only the `local` runner can test"
        )


def _is_hosted(runs_on: RunsOn) -> bool:
    """Whether this is one of GitHub's own standard runners."""
    return runs_on[0] in HOSTED.values()


def _publish_mode(cells: Sequence[Cell], settings: Settings, event: CiEvent) -> PublishMode:
    """Return "live" if a target is due, "dry-run" if none is, and "" if none takes a wheel."""
    targets = []
    for target in settings.publish:
        if not target.is_off and any(map(target.select.takes_wheel_of, cells)):
            targets.append(target)
    if not targets or not settings.build_wheels:
        return ""
    if any(target.is_due(event, unattended=True) for target in targets):
        return "live"
    return "dry-run"
