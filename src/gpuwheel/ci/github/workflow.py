"""The workflow, as data. It names no cell: its first job asks gpuwheel for them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.combine_job import combine_job
from gpuwheel.ci.github.job_frames import JobContext, plain_job
from gpuwheel.ci.github.matrix_jobs import build_job, compile_job, suite_job, task_job
from gpuwheel.ci.github.publish_jobs import dry_run_job, publish_job
from gpuwheel.ci.github.site import Site
from gpuwheel.ci.github.steps import TEMP, Data, expression
from gpuwheel.ci.github.triggers import concurrency, triggers
from gpuwheel.ci.jobs import STAGES
from gpuwheel.settings.kinds import as_list
from gpuwheel.settings.model import Settings
from gpuwheel.settings.versions import NEWEST_TORCH, OpenTorches

_PLAN_MINUTES = 20


@dataclass(frozen=True)
class Workflow:
    """One workflow file. It has the jobs that either pull requests or other runs need."""

    site: Site
    settings: Settings
    for_pull_requests: Settings | None  # It is set if they have a profile of their own.
    origin: str  # This is the version or address of the gpuwheel to install.

    def data(self) -> Data:
        """Return the workflow as the mappings and lists that become its YAML."""
        return {
            "name": PurePosixPath(self.site.workflow).stem,
            "on": triggers(self.settings.ci),
            **concurrency(self.settings.ci),
            "permissions": {},
            "defaults": {"run": {"shell": "bash"}},
            "jobs": self._jobs(),
        }

    def _jobs(self) -> Data:
        profile = self.site.profile
        all_settings = [self.settings]
        if self.for_pull_requests:
            profile = expression("needs.plan.outputs.profile")
            all_settings.append(self.for_pull_requests)
        with_wheels = [settings for settings in all_settings if settings.build_wheels]
        combines = any(settings.combine for settings in with_wheels)
        context = JobContext(self.site, self.settings, profile, self.origin, combines)

        jobs: Data = {}
        if with_wheels:
            jobs |= _wheel_jobs(context, with_wheels)
        if any(settings.tasks for settings in all_settings):
            jobs["task"] = task_job(context)
        targets = []
        for settings in with_wheels:
            targets += [target for target in settings.publish if not target.is_off]
        if targets:
            needs = ["plan", *jobs]
            jobs["dry-run"] = dry_run_job(context, needs, targets)
            if any(not target.is_off for target in self.settings.publish):
                jobs["publish"] = publish_job(context, needs, targets)
        if self._follows_new_torches:
            for job in jobs.values():
                _pin_newest_torch(job)
        return {"plan": _plan_job(context, self._outputs_read_by(jobs)), **jobs}

    @property
    def _follows_new_torches(self) -> bool:
        all_settings = (self.settings, self.for_pull_requests or self.settings)
        return any(isinstance(settings.torch, OpenTorches) for settings in all_settings)

    def _outputs_read_by(self, jobs: Collection[str]) -> list[str]:
        """Return the names of the plan job's outputs that these jobs read."""
        outputs: list[str] = [stage for stage in STAGES if stage in jobs]
        if self.for_pull_requests:
            outputs.append("profile")
        if self.settings.ci.cache != "never":
            outputs.append("cache")
        if "dry-run" in jobs:
            outputs.append("publish")
            if "test-modal" in jobs:
                outputs.append("skip-gate")
        if self._follows_new_torches:
            outputs.append("newest-torch")
        return outputs


def _pin_newest_torch(job: Data) -> None:
    """Keep a job to the cells that were planned, even if a torch is released during the run."""
    needs = as_list(job["needs"])
    if "plan" not in needs:
        job["needs"] = ["plan", *needs]
    for step in job["steps"]:
        if step.get("run", "").startswith("gpuwheel "):
            step.setdefault("env", {})[NEWEST_TORCH] = expression("needs.plan.outputs.newest-torch")


def _wheel_jobs(context: JobContext, with_wheels: Sequence[Settings]) -> Data:
    """Return the jobs that compile parts, build the wheels, follow up, combine and test."""
    jobs = {}
    if context.settings.ci.parts > 1:
        jobs["compile"] = compile_job(context)
    jobs["build"] = build_job(context, 1)
    last_build = "build"
    for turn in range(2, context.settings.ci.follow_ups + 2):
        jobs[f"plan-{turn}"] = _follow_up_plan_job(context, turn, after=last_build)
        last_build = f"build-{turn}"
        jobs[last_build] = build_job(context, turn)
    if context.combines:
        jobs["combine"] = combine_job(context, ["plan", *jobs])
    needs = ["plan", *jobs]
    jobs["test"] = suite_job(context, "test", needs)
    runners = []
    for settings in with_wheels:
        runners += [suite.runner_kind for suite in settings.suites if suite.runner_kind.secrets]
    if runners:
        jobs["test-modal"] = suite_job(context, "test-modal", needs, runners)
    return jobs


def _plan_job(context: JobContext, outputs: Sequence[str]) -> Data:
    """Return the first job, which checks the workflow and plans the run."""
    site = context.site
    check_flags = {"profile": site.profile, "out": f"./{site.workflow}"}
    check = steps.gpuwheel("ci github --check", site, check_flags)
    plan = steps.gpuwheel("ci plan", site, {"profile": site.profile})
    own_steps = [
        steps.script("Check that this file is current", *check),
        steps.script("Plan", *plan, step_id="plan"),
    ]
    head: Data = {}
    repository = context.settings.ci.repository
    if repository:
        # The settings allow no quotation mark in a repository's name.
        head["if"] = f"github.event_name == 'pull_request' || github.repository == '{repository}'"
    head["timeout-minutes"] = _PLAN_MINUTES
    head["outputs"] = _job_outputs(outputs)
    return plain_job(context, head, own_steps)


def _follow_up_plan_job(context: JobContext, turn: int, after: str) -> Data:
    """Return the job that plans a follow-up for each build that `after` left unfinished.

    The jobs of one matrix share their outputs, so each unfinished one says so with an artifact.
    """
    folder = f"{TEMP}/unfinished"
    flags = {"profile": context.site.profile, "unfinished": folder}
    plan = steps.gpuwheel("ci plan", context.site, flags)
    own_steps = [
        steps.download("Ask which jobs are unfinished", f"unfinished-{turn - 1}-*", folder),
        steps.script("Plan", *plan, step_id="plan"),
    ]
    head = {
        "needs": after,
        "if": expression(f"!cancelled() && needs.{after}.result != 'skipped'"),
        "timeout-minutes": _PLAN_MINUTES,
        "outputs": _job_outputs(["build"]),
    }
    return plain_job(context, head, own_steps)


def _job_outputs(names: Sequence[str]) -> dict[str, str]:
    """Return the `outputs` of a job that passes on those of its step "plan"."""
    return {name: expression(f"steps.plan.outputs.{name}") for name in names}
