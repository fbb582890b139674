"""Steps that change a wheel, and that older builds did not take.

A build record names those of its build among its tools, so that `--locked` takes no others.
"""

from collections.abc import Mapping, Sequence

TRIMMING = "trimming"  # The build could trim torch's headers.
MERGING = "merging"  # Copies of a library were replaced with stubs.
INSTRUCTIONS = "instructions"  # CPU instructions were turned back on.
UV_SOURCES = "uv-sources"  # A build requirement came from `tool.uv.sources`.


def may_take(locked: Mapping[str, Sequence[str]], step: str) -> bool:
    """Whether a build with these pins may take the step. One that repeats no record may."""
    # Only a build's record has the pins of its build requirements.
    return "build" not in locked or step in locked
