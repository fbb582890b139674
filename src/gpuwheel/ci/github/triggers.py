"""What starts a run, and what cancels one."""

from gpuwheel.ci.github.steps import Data, expression
from gpuwheel.settings.ci import CiSettings


def triggers(ci: CiSettings) -> Data:
    """Return the workflow's `on` section."""
    events: Data = {}
    if ci.branches:
        events["push"] = _filters(branches=ci.branches, tags=ci.tags, paths=ci.paths)
    elif ci.tags:
        events["push"] = _filters(tags=ci.tags)
    if ci.pull_requests:
        branches = () if ci.pull_requests is True else ci.pull_requests
        paths = ci.paths if ci.pull_request_paths is None else ci.pull_request_paths
        events["pull_request"] = _filters(branches=branches, paths=paths)
    if ci.schedule:
        events["schedule"] = [{"cron": line} for line in ci.schedule]
    if ci.manual:
        events["workflow_dispatch"] = {}
    return events


def _filters(**patterns: tuple[str, ...]) -> Data:
    return {name: list(given) for name, given in patterns.items() if given}


def concurrency(ci: CiSettings) -> Data:
    """Return the workflow's `concurrency` section, if it needs one.

    GitHub also cancels a run that only waits in a group. So a run that must not be cancelled gets
    a group of its own.
    """
    if ci.cancel == "never":
        return {}
    group = "github.workflow_ref"  # It names both this file and the ref.
    if ci.cancel == "pull-requests":
        group = f"github.event_name == 'pull_request' && {group} || github.run_id"
    return {"concurrency": {"group": expression(group), "cancel-in-progress": True}}
