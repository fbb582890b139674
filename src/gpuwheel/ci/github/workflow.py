"""The workflow, as data. It names no cell: its first job asks gpuwheel for those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.access import RUNS_TOKEN, publishers_access, secrets
from gpuwheel.ci.github.site import Site
from gpuwheel.ci.github.steps import CACHE, TEMP, Data
from gpuwheel.ci.github.triggers import concurrency, triggers
from gpuwheel.ci.jobs import STAGES, own_runner
from gpuwheel.settings.ci import CiSettings
from gpuwheel.settings.model import Settings
from gpuwheel.settings.runners import RUNNERS
from gpuwheel.settings.targets import TargetSettings

# A job that had nothing to do is skipped, and by default that would skip all that come after it.
_ALL_WELL = (
    "!cancelled() && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled')"
)
_UNFINISHED = "steps.build.outputs.unfinished"
# GitHub's runners promise 14 GB and are thrown away. A self-hosted one keeps its torches for the next run.
_DROP_TORCHES = {
    "GPUWHEEL_DROP_TORCHES": "${{ runner.environment == 'github-hosted' && '1' || '0' }}"
}
_GO_ON = """ || status=$?
if [ "${status:-0}" != 75 ]; then exit "${status:-0}"; fi
echo "$JOB" > "$RUNNER_TEMP/$JOB"
echo unfinished=true >> "$GITHUB_OUTPUT"
"""


def _expression(text: str) -> str:
    return f"${{{{ {text} }}}}"


@dataclass(frozen=True)
class Workflow:
    site: Site
    settings: Settings
    for_pull_requests: Settings | None  # where they have a profile of their own
    origin: str  # the version or address of the gpuwheel to install

    @property
    def _ci(self) -> CiSettings:
        return self.settings.ci

    @property
    def _variants(self) -> list[Settings]:
        return [self.settings, *filter(None, [self.for_pull_requests])]

    @property
    def _profile(self) -> str:
        return (
            _expression("needs.plan.outputs.profile")
            if self.for_pull_requests
            else self.site.profile
        )

    def data(self) -> Data:
        return {
            "name": PurePosixPath(self.site.workflow).stem,
            "on": triggers(self._ci),
            **concurrency(self._ci),
            "permissions": {},
            "defaults": {"run": {"shell": "bash"}},
            "jobs": self._jobs(),
        }

    def _jobs(self) -> Data:
        jobs = {"plan": self._plan()}
        with_wheels = [settings for settings in self._variants if settings.build_wheels]
        if with_wheels:
            jobs["build"] = self._build(1)
            for turn in range(2, self._ci.follow_ups + 2):
                jobs[f"plan-{turn}"] = self._plan_again(turn, after=list(jobs)[-1])
                jobs[f"build-{turn}"] = self._build(turn)
            built = list(jobs)
            jobs["test"] = self._test("test", built)
            if any(
                suite.runner_kind.secrets for settings in with_wheels for suite in settings.suites
            ):
                jobs["test-modal"] = self._test("test-modal", built)
        if any(settings.tasks for settings in self._variants):
            jobs["task"] = self._task()
        before = list(jobs)
        if targets := [
            target for settings in with_wheels for target in settings.publish if not target.is_off
        ]:
            jobs["dry-run"] = self._dry_run(before, targets)
            if any(not target.is_off for target in self.settings.publish):
                jobs["publish"] = self._publish(before, targets)
        used = repr(jobs)
        names = (*STAGES, "profile", "cache", "publish", "skip-gate")
        jobs["plan"]["outputs"] |= _outputs(
            [name for name in names if re.search(rf"plan\.outputs\.{name}[ ')]", used)]
        )
        return jobs

    def _plain_job(self, head: Data, own_steps: Sequence[Data], extras: Sequence[str] = ()) -> Data:
        """One that reads the project's settings, and runs none of its code."""
        labels, settings = own_runner(self.settings), self.settings
        checkout = steps.checkout(
            submodules=self._ci.submodules and bool(settings.source or settings.subdirectory)
        )
        start = [*steps.install(self.origin, extras), checkout]
        job = head | {"runs-on": list(labels) if labels[1:] else labels[0]}
        job.setdefault("permissions", {"contents": "read"})
        return job | {"steps": [*start, *own_steps]}

    def _plan(self) -> Data:
        site, repository = self.site, self._ci.repository
        check = steps.gpuwheel(
            "ci github --check", site, {"profile": site.profile, "out": f"./{site.workflow}"}
        )
        plan = steps.gpuwheel("ci plan", site, {"profile": site.profile})
        # The settings allow no quotation mark in a repository's name.
        when = f"github.event_name == 'pull_request' || github.repository == '{repository}'"
        only = {"if": when} if repository else {}
        own = [
            steps.script("Check that this file is current", *check),
            steps.script("Plan", *plan, step_id="plan"),
        ]
        return self._plain_job(only | {"timeout-minutes": 20, "outputs": {}}, own)

    def _plan_again(self, turn: int, after: str) -> Data:
        """The jobs of one matrix share their outputs, so each that is unfinished says so with an artifact."""
        flags = {"profile": self.site.profile, "unfinished": (folder := f"{TEMP}/unfinished")}
        head = {
            "needs": after,
            "if": _expression(f"!cancelled() && needs.{after}.result != 'skipped'"),
        }
        own = [
            steps.download("Ask which jobs are unfinished", f"unfinished-{turn - 1}-*", folder),
            steps.script("Plan", *steps.gpuwheel("ci plan", self.site, flags), step_id="plan"),
        ]
        return self._plain_job(head | {"timeout-minutes": 20, "outputs": _outputs(["build"])}, own)

    def _matrix_job(
        self, name: str, needs: Sequence[str], when: str, rows: str, seconds: float
    ) -> Data:
        return {
            "name": f"{name} {_expression('matrix.id')}",
            "needs": list(needs),
            "if": _expression(f"{when} && {rows} != ''" if when else f"{rows} != ''"),
            "strategy": {
                "fail-fast": False,
                "matrix": {"include": _expression(f"fromJSON({rows})")},
            },
            "runs-on": _expression("matrix.runs-on"),
            "timeout-minutes": steps.minutes(seconds),
            "permissions": {"contents": "read"},
        }

    def _compiling(self, stage: str, step: Data, turn: int = 1) -> Iterator[Data]:
        """`step`, with all that comes before it and with its cache."""
        ci = self._ci
        yield from steps.preparation(ci, stage, self.origin)
        stem = re.sub(r"[^\w-]", "_", PurePosixPath(self.site.workflow).stem, flags=re.ASCII)
        prefix = f"{stem}-{_expression('matrix.id')}-"
        run = f"{_expression('github.run_id')}-{_expression('github.run_attempt')}-{turn}"
        cache = {"path": f"{CACHE}/steps", "key": prefix + run}
        if (
            turn > 1
        ):  # not through the cache, which may evict it, and which a run that publishes does not trust
            yield steps.download(
                "Take over", f"progress-{turn - 1}-{_expression('matrix.id')}", f"{CACHE}/steps"
            )
        elif ci.cache != "never":
            when = "needs.plan.outputs.cache == 'restore'"
            yield steps.action(
                "actions/cache/restore", "Restore the cache", cache | {"restore-keys": prefix}, when
            )
        if ci.cache != "never" or (ci.follow_ups and stage == "build"):
            step["env"] |= {"GPUWHEEL_CACHE_DIR": CACHE, "GPUWHEEL_CACHE_SIZE": ci.cache_size}
        step["env"] |= _DROP_TORCHES
        yield steps.limited(step, ci.step_timeout)
        if ci.cache != "never":
            yield steps.action(
                "actions/cache/save", "Save the cache", cache, _expression("!cancelled()")
            )

    def _build(self, turn: int) -> Data:
        ci, job, planner = (
            self._ci,
            _expression("matrix.id"),
            "plan" if turn == 1 else f"plan-{turn}",
        )
        flags = {
            "profile": self._profile,
            "shard": _expression("matrix.shard"),
            "time-limit": steps.time_limit(ci),
        }
        line, env = steps.gpuwheel("build", self.site, flags)
        keep, handover = "!cancelled()", []
        if turn <= ci.follow_ups:
            line, env, keep = line + _GO_ON, env | {"JOB": job}, f"!cancelled() && !{_UNFINISHED}"
            handover = [
                steps.upload(
                    "Hand over",
                    f"progress-{turn}-{job}",
                    f"{CACHE}/steps",
                    when=_UNFINISHED,
                    days=7,
                ),
                steps.upload(
                    "Ask for a follow-up",
                    f"unfinished-{turn}-{job}",
                    f"{TEMP}/{job}",
                    when=_UNFINISHED,
                    days=7,
                ),
            ]
        needs, when = (["plan"], "") if turn == 1 else (["plan", planner], "!cancelled()")
        name = "build" + f" (part {turn})" * (turn > 1)
        return self._matrix_job(name, needs, when, f"needs.{planner}.outputs.build", ci.timeout) | {
            "steps": [
                *self._compiling("build", steps.script("Build", line, env, step_id="build"), turn),
                *handover,
                steps.upload(
                    "Keep the wheels and logs",
                    f"wheels-{job}",
                    "wheelhouse",
                    when=_expression(keep),
                ),
            ]
        }

    def _task(self) -> Data:
        flags = {
            "profile": self._profile,
            "shard": _expression("matrix.shard"),
            "task": _expression("matrix.names"),
        }
        step = steps.script("Run the task", *steps.gpuwheel("exec", self.site, flags))
        job = self._matrix_job("task", ["plan"], "", "needs.plan.outputs.task", self._ci.timeout)
        return job | {"steps": list(self._compiling("task", step))}

    def _test(self, stage: str, needs: Sequence[str]) -> Data:
        job, is_modal = _expression("matrix.id"), stage == "test-modal"
        line, env = steps.gpuwheel(
            "test", self.site, {"profile": self._profile, "suite": _expression("matrix.names")}
        )
        env |= secrets(*RUNNERS["modal"].secrets) if is_modal else {}
        env |= _DROP_TORCHES
        return self._matrix_job(
            "test", needs, _ALL_WELL, f"needs.plan.outputs.{stage}", self._ci.test_timeout
        ) | {
            "steps": [
                *steps.preparation(
                    self._ci, "test", self.origin, RUNNERS["modal"].extras * is_modal
                ),
                steps.download(
                    "Fetch the wheels", f"wheels-{_expression('matrix.wheels')}", "wheelhouse"
                ),
                steps.limited(steps.script("Test", line, env), self._ci.test_step_timeout),
                steps.upload("Keep the results", f"results-{job}", "wheelhouse/ledger/test-*.json"),
                steps.upload(
                    "Keep the logs",
                    f"logs-{job}",
                    "wheelhouse/logs",
                    when=_expression("!cancelled()"),
                ),
            ]
        }

    def _publishing(self, head: Data, step: Data, targets: Sequence[TargetSettings]) -> Data:
        uses_s3 = any(target.is_on_s3 for target in targets)
        if (
            uses_s3 and not self._ci.runs_on
        ):  # GitHub's runners have no role of their own to look for
            step["env"] = step.get("env", {}) | {"AWS_EC2_METADATA_DISABLED": "true"}
        own = [
            steps.download("Fetch the wheels", "wheels-*", "wheelhouse"),
            steps.download("Fetch the test results", "results-*", "wheelhouse/ledger"),
            step,
        ]
        return self._plain_job(head, own, ["s3"] * uses_s3)

    def _dry_run(self, needs: Sequence[str], targets: Sequence[TargetSettings]) -> Data:
        has_modal = "test-modal" in needs
        flags = {
            "profile": self._profile,
            "skip-gate": _expression("needs.plan.outputs.skip-gate") * has_modal,
        }
        line, env = steps.gpuwheel("publish --unattended --dry-run", self.site, flags)
        if any(target.is_on_github for target in targets):
            env["GH_TOKEN"] = (
                RUNS_TOKEN  # it can only read; without one, all of a runner's users share a rate limit
            )
        head = {
            "needs": list(needs),
            "if": _expression(f"{_ALL_WELL} && needs.plan.outputs.publish == 'dry-run'"),
        }
        return self._publishing(
            head, steps.script("Check what would be published", line, env), targets
        )

    def _publish(self, needs: Sequence[str], targets: Sequence[TargetSettings]) -> Data:
        access = publishers_access(self.settings)
        line, env = steps.gpuwheel(
            "publish --unattended", self.site, {"profile": self.site.profile}
        )
        when = f"{_ALL_WELL} && needs.plan.outputs.publish == 'live' && github.event_name != 'pull_request'"
        head: Data = {
            "needs": list(needs),
            "if": _expression(when),
            "permissions": access.permissions,
        }
        head |= {"environment": self._ci.environment} if self._ci.environment else {}
        return self._publishing(head, steps.script("Publish", line, access.env | env), targets)


def _outputs(names: Sequence[str]) -> dict[str, str]:
    return {name: _expression(f"steps.plan.outputs.{name}") for name in names}
