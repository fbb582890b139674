"""The job that publishes, and the one that runs in its place when no target is due."""

from collections.abc import Sequence

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.access import JOB_TOKEN, publish_access
from gpuwheel.ci.github.job_frames import JobContext, plain_job
from gpuwheel.ci.github.steps import Data, expression
from gpuwheel.settings.targets import TargetSettings


def dry_run_job(
    context: JobContext, needs: Sequence[str], targets: Sequence[TargetSettings]
) -> Data:
    """Return the job that checks what would be published. It gets no secrets."""
    flags = {"profile": context.profile}
    if "test-modal" in needs:
        flags["skip-gate"] = expression("needs.plan.outputs.skip-gate")
    line, env = steps.gpuwheel(f"{_command(context)} --dry-run", context.site, flags)
    if any(target.is_on_github for target in targets):
        # The token can only read here. Without one, all users of a runner share one rate limit.
        env["GH_TOKEN"] = JOB_TOKEN
    when = f"{context.may_go_on} && needs.plan.outputs.publish == 'dry-run'"
    head = {"needs": list(needs), "if": expression(when)}
    step = steps.script("Check what would be published", line, env)
    return _job_with_wheels(context, head, step, targets)


def publish_job(
    context: JobContext, needs: Sequence[str], targets: Sequence[TargetSettings]
) -> Data:
    """Return the job that publishes. It never runs for a pull request."""
    site = context.site
    access = publish_access(context.settings)
    line, env = steps.gpuwheel(_command(context), site, {"profile": site.profile})
    when = (
        f"{context.may_go_on} && needs.plan.outputs.publish == 'live'"
        " && github.event_name != 'pull_request'"
    )
    head: Data = {"needs": list(needs), "if": expression(when), "permissions": access.permissions}
    if context.settings.ci.environment:
        head["environment"] = context.settings.ci.environment
    step = steps.script("Publish", line, access.env | env)
    return _job_with_wheels(context, head, step, targets)


def _command(context: JobContext) -> str:
    if context.settings.packages:  # Most of its packages have had no release since the last run.
        return "publish --unattended --missing"
    return "publish --unattended"


def _job_with_wheels(
    context: JobContext, head: Data, step: Data, targets: Sequence[TargetSettings]
) -> Data:
    """Return a job that fetches every wheel and test result, and then runs `step`."""
    extras = []
    if any(target.is_on_s3 for target in targets):
        extras.append("s3")
        if not context.settings.ci.runs_on:
            # GitHub's own runners have no AWS role, so looking for one would only waste time.
            step["env"] = step.get("env", {}) | {"AWS_EC2_METADATA_DISABLED": "true"}
    own_steps = [
        steps.download("Fetch the wheels", "wheels-*", "wheelhouse"),
        steps.download("Fetch the test results", "results-*", "wheelhouse/ledger"),
        step,
    ]
    return plain_job(context, head, own_steps, extras)
