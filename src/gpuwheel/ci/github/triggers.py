"""What starts a run, and what cancels one."""

from gpuwheel.ci.github.steps import Data
from gpuwheel.settings.ci import CiSettings


def _filters(**patterns: tuple[str, ...]) -> Data:
    return {name: list(given) for name, given in patterns.items() if given}


def triggers(ci: CiSettings) -> Data:
    events: Data = {}
    if ci.branches or ci.tags:
        events["push"] = _filters(
            branches=ci.branches, tags=ci.tags, paths=ci.paths if ci.branches else ()
        )
    if ci.pull_requests:
        paths = ci.paths if ci.pull_request_paths is None else ci.pull_request_paths
        events["pull_request"] = _filters(
            branches=() if ci.pull_requests is True else ci.pull_requests, paths=paths
        )
    if ci.schedule:
        events["schedule"] = [{"cron": line} for line in ci.schedule]
    if ci.manual:
        events["workflow_dispatch"] = {}
    return events


def concurrency(ci: CiSettings) -> Data:
    """A run that must not be cancelled gets a group of its own, since even one that only waits in a group is."""
    if ci.cancel == "never":
        return {}
    group = "github.workflow_ref"  # this file, and the ref
    if ci.cancel == "pull-requests":
        group = f"github.event_name == 'pull_request' && {group} || github.run_id"
    return {"concurrency": {"group": f"${{{{ {group} }}}}", "cancel-in-progress": True}}
