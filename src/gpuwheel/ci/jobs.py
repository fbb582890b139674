"""The jobs of one run, as the workflow's first job works them out."""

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
from gpuwheel.matrix.shards import Shard, apportion, divide, pools_of, weight
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite

MAX_JOBS = 256
PYTHON = "3.12"
_HOSTED_SECONDS = 6 * 3600
HOSTED = {
    Platform.LINUX_X86_64: "ubuntu-24.04",
    Platform.LINUX_AARCH64: "ubuntu-24.04-arm",
    Platform.WIN_AMD64: "windows-2022",
}

# Each is one job of the workflow, with a matrix. Modal has its own, so that no other gets its secrets.
Stage = Literal["build", "task", "test", "test-modal"]
STAGES: tuple[Stage, ...] = ("build", "task", "test", "test-modal")
Labels = tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """The cells of one shard on one platform."""

    id: str  # names its artifacts and its cache, so it stays the same while other cells come and go
    shard: Shard
    runs_on: Labels
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Job:
    stage: Stage
    id: str
    part: Part
    runs_on: Labels
    cells: Sequence[Cell]
    names: Sequence[str] = ()  # its task, or its suites


@dataclass(frozen=True)
class RunPlan:
    """What one run of the workflow does."""

    jobs: Sequence[Job]
    left_out: Sequence[Job]  # These jobs need Modal's secrets, which this run does not get.
    publish: Literal["live", "dry-run", ""]
    restores_cache: bool


def plan_run(cells: Sequence[Cell], settings: Settings, unfinished: Path | None = None) -> RunPlan:
    """Plan the run for the current event.

    With `unfinished`, plan only the builds whose id is the name of a file in that folder.
    """
    jobs = plan_jobs(cells, settings)
    if unfinished:
        jobs = [job for job in jobs if job.stage == "build" and (unfinished / job.id).exists()]
    left_out = [job for job in jobs if job.stage == "test-modal" and ci_service.withholds_secrets()]
    jobs = [job for job in jobs if job not in left_out]
    publish = publishing(cells, settings, ci_service.event())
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


def own_runner(settings: Settings) -> Labels:
    """For the jobs that need no compiler and no GPU."""
    return settings.ci.runs_on or (HOSTED[Platform.LINUX_X86_64],)


def plan_jobs(cells: Sequence[Cell], settings: Settings) -> list[Job]:
    jobs = []
    for part in _parts(cells, settings):
        if settings.build_wheels:
            jobs += [Job("build", part.id, part, part.runs_on, part.cells), *_tests(part, settings)]
        for task in settings.tasks:
            if selected := [cell for cell in part.cells if task.select.matches(cell)]:
                jobs.append(
                    Job("task", f"{task.name}-{part.id}", part, part.runs_on, selected, [task.name])
                )
    return jobs


def _parts(cells: Sequence[Cell], settings: Settings) -> list[Part]:
    platforms = pools_of(cells, settings)
    claims = [
        (sum(map(weight, pools)), len(pools), sum(map(len, pools))) for pools in platforms.values()
    ]
    counts = apportion(claims, _most_parts(settings, fewest=sum(map(len, platforms.values()))))
    parts = []
    for (platform, pools), count in zip(platforms.items(), counts, strict=True):
        for number, own in enumerate(divide(pools, count), 1):
            names = {cell.id.partition("-")[2] for cell in own}
            runs_on = settings.for_cell(own[0]).runs_on or (HOSTED[platform],)
            parts.append(
                Part(
                    names.pop() if len(names) == 1 else platform, Shard(number, count), runs_on, own
                )
            )
    uses = Counter(part.id for part in parts)
    return [
        replace(p, id=f"{p.id}-{p.shard.number}of{p.shard.count}") if uses[p.id] > 1 else p
        for p in parts
    ]


def _most_parts(settings: Settings, fewest: int) -> int:
    """So that all jobs together, even if every follow-up is needed, are within GitHub's limit for one matrix."""
    ci = settings.ci
    tests = {(suite.runner, suite.runs_on) for suite in settings.suites}
    each = len(settings.tasks) + settings.build_wheels * (1 + ci.follow_ups + len(tests) + 1)
    most = (MAX_JOBS - 2 - ci.follow_ups) // max(each, 1)
    if most < fewest:
        raise UsageError(
            f"{fewest} kinds of runner, with up to {each} jobs each, are more than GitHub's {MAX_JOBS} jobs",
            "Use fewer tasks, follow-ups or values of `runs-on`, or give some cells a workflow of their own.",
        )
    return min(most, ci.max_jobs or most)


def _runner(suite: Suite, part: Part, settings: Settings) -> Labels:
    return suite.runs_on or (own_runner(settings) if suite.runner_kind.is_remote else part.runs_on)


def _tests(part: Part, settings: Settings) -> Iterator[Job]:
    """One job for each runner. As in `gpuwheel test`, a wheel that no suite selects is still imported."""
    names: dict[tuple[Stage, Labels], list[str]] = defaultdict(list)
    untested = set(part.cells)
    for suite in settings.suites:
        if selected := {cell for cell in part.cells if suite.select.takes_wheel_of(cell)}:
            stage: Stage = "test-modal" if suite.runner_kind.secrets else "test"
            names[stage, _runner(suite, part, settings)].append(suite.name)
            untested -= selected
    if untested and not any(map(compat.is_for_vendor_torch, part.cells)):
        names["test", part.runs_on].append(IMPORTS)
    for number, ((stage, runs_on), suites) in enumerate(names.items(), 1):
        yield Job(
            stage, part.id + f"-{number}" * (len(names) > 1), part, runs_on, part.cells, suites
        )


def doubts(jobs: Sequence[Job], settings: Settings) -> Iterator[str]:
    """What will go wrong in a run, as far as the settings show it."""
    if settings.ci.timeout > _HOSTED_SECONDS and any(
        job.part.runs_on[0] in HOSTED.values() for job in jobs
    ):
        yield f"GitHub ends a job on its own runners after 6h; use `follow-ups`{settings.ci.where('timeout')}"
    if not settings.python:
        yield f"the jobs build for Python {PYTHON}, which runs gpuwheel there; set `python`"
    for suite in settings.suites:
        for job in (
            job for job in jobs if job.stage.startswith("test") and suite.name in job.names
        ):
            if suite.gpu and not suite.runner_kind.is_remote and job.runs_on[0] in HOSTED.values():
                yield f"the suite {suite.name} needs a GPU, which {job.runs_on[0]} lacks; give it `runs-on`"
            if suite.runner_kind.needs_login and job.runs_on[0] in HOSTED.values():
                yield f"the suite {suite.name} needs a login, which {job.runs_on[0]} lacks; give it `runs-on`"
            if job.cells[0].platform is Platform.WIN_AMD64 and not suite.runner_kind.is_native:
                yield f"the suite {suite.name} selects wheels for Windows, which only the `local` runner can test"
    for target in settings.publish if not settings.ci.runs_on else ():
        if target.is_in_folder and not target.is_off:
            yield f"a folder on GitHub's runner is lost when the job ends; set `ci.runs-on`{target.where('url')}"


def publishing(
    cells: Sequence[Cell], settings: Settings, ci_event: CiEvent
) -> Literal["live", "dry-run", ""]:
    targets = [target for target in settings.publish if not target.is_off]
    targets = [target for target in targets if any(map(target.select.takes_wheel_of, cells))]
    if not (targets and settings.build_wheels):
        return ""
    return (
        "live" if any(target.is_due(ci_event, unattended=True) for target in targets) else "dry-run"
    )
