"""The two shapes of job in a workflow, and what every job is written from."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.ci.github import steps
from gpuwheel.ci.github.site import Site
from gpuwheel.ci.github.steps import Data, expression
from gpuwheel.ci.jobs import own_runner
from gpuwheel.settings.model import Settings

# A job that has nothing to do is skipped, and by default that would skip every job after it.
_NOTHING_FAILED = (
    "!cancelled() && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled')"
)


@dataclass(frozen=True)
class JobContext:
    """What the jobs of one workflow have in common."""

    site: Site
    settings: Settings
    profile: str  # This is a name, or an expression if the profile depends on the event.
    origin: str  # This is the version or address of the gpuwheel to install.
    combines: bool  # The settings of some event ask for combined wheels.

    @property
    def package(self) -> str:
        """In a fleet, the expression for the package that a job of a matrix works on."""
        return expression("matrix.package") if self.settings.packages else ""

    @property
    def tested_cells(self) -> str:
        """The expression for a test job's --only, if it gets wheels that are not all its own."""
        if not self.combines:
            return self.package
        # A row has no cells if its run's profile makes no combined wheels.
        otherwise = "matrix.package" if self.package else "'*'"
        return expression(f"matrix.cells || {otherwise}")

    @property
    def may_go_on(self) -> str:
        """The condition for testing and publishing.

        In a fleet, one package's failure stops no other, and the gates hold that package back. No
        gate knows of tasks.
        """
        if self.settings.packages and not self.settings.tasks:
            return "!cancelled() && needs.plan.result == 'success'"
        return _NOTHING_FAILED


def plain_job(
    context: JobContext, head: Data, own_steps: Sequence[Data], extras: Sequence[str] = ()
) -> Data:
    """Return a job that reads the project's settings and runs none of its code."""
    settings = context.settings
    runner = own_runner(settings)
    job = dict(head)
    job["runs-on"] = list(runner) if len(runner) > 1 else runner[0]
    job.setdefault("permissions", {"contents": "read"})
    may_be_in_submodule = bool(settings.source or settings.subdirectory or settings.packages)
    checkout = steps.checkout(submodules=settings.ci.submodules and may_be_in_submodule)
    job["steps"] = [*steps.install(context.origin, extras), checkout, *own_steps]
    return job


def matrix_job(
    name: str,
    own_steps: Sequence[Data],
    *,
    needs: Sequence[str],
    rows: str,
    seconds: float,
    when: str = "",
) -> Data:
    """Return a job that runs once for each row of the output `rows`, if `when` holds."""
    condition = f"{rows} != ''"
    if when:
        condition = f"{when} && {condition}"
    return {
        "name": f"{name} {expression('matrix.id')}",
        "needs": list(needs),
        "if": expression(condition),
        "strategy": {"fail-fast": False, "matrix": {"include": expression(f"fromJSON({rows})")}},
        "runs-on": expression("matrix.runs-on"),
        "timeout-minutes": steps.minutes(seconds),
        "permissions": {"contents": "read"},
        "steps": list(own_steps),
    }
