"""What a command is asked to work on: the source, its settings and their plan.

It takes a command's options, and gives a `Request`. Start with opening.py, which calls the rest.
"""

from gpuwheel.pipeline.request.fetching import fetched
from gpuwheel.pipeline.request.fitting import matched_environment
from gpuwheel.pipeline.request.model import BUILDING, ONLY_SETTINGS, Purpose, Request
from gpuwheel.pipeline.request.opening import open_request
from gpuwheel.pipeline.request.planning import require_cells

__all__ = [
    "BUILDING",
    "ONLY_SETTINGS",
    "Purpose",
    "Request",
    "fetched",
    "matched_environment",
    "open_request",
    "require_cells",
]
