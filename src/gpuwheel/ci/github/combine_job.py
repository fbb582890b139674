"""The job that makes combined wheels of what the builds have kept."""

from collections.abc import Sequence

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.job_frames import JobContext, matrix_job
from gpuwheel.ci.github.steps import Data, expression

# Only the new files are kept. GitHub mixes the bytes of a file that two merged artifacts have.
_COMBINE = """find wheelhouse -type f -print0 > "$RUNNER_TEMP/fetched"
gpuwheel combine wheelhouse
xargs -0 rm -f < "$RUNNER_TEMP/fetched"
"""


def combine_job(context: JobContext, needs: Sequence[str]) -> Data:
    """Return the job that combines. It goes by the build records, so it needs no checkout."""
    ci = context.settings.ci
    own_steps = [
        *steps.free_disk(ci),
        *steps.install(context.origin),
        # A self-hosted runner may still have an earlier job's files, and no checkout removes them.
        steps.script("Start with an empty folder", "rm -rf wheelhouse", {}),
        steps.download("Fetch the wheels", f"wheels-{expression('matrix.wheels')}", "wheelhouse"),
        steps.script("Combine", _COMBINE, {}),
        steps.upload("Keep the combined wheels", f"wheels-{expression('matrix.id')}", "wheelhouse"),
    ]
    rows = "needs.plan.outputs.combine"
    return matrix_job(
        "combine", own_steps, needs=needs, rows=rows, seconds=ci.timeout, when=context.may_go_on
    )
