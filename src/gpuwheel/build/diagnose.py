"""Reads a failed build's output, to find its cause and how to fix it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuwheel.build.advice.headers import why_no_header
from gpuwheel.build.advice.modules import why_no_module
from gpuwheel.build.advice.scene import Scene
from gpuwheel.build.advice.sources import why_no_source
from gpuwheel.build.errors_in_log import SHOWN_LINES, errors_in, plain_output
from gpuwheel.build.survived import without_survived_errors
from gpuwheel.core.compat import read_data
from gpuwheel.core.torch_removed import removed_api_in


@dataclass(frozen=True)
class FailureCause:
    """The lines of a log that explain a failure, and how to fix it if the cause is known."""

    excerpt: str
    fix: str


def diagnose(output: str, scene: Scene | None = None) -> FailureCause:
    """Return the cause of the failure that a build's output shows.

    With a `scene`, what the build did not find is looked for there.
    """
    error = errors_in(without_survived_errors(output))[0]
    excerpt = "\n".join(line[:400] for line in error.splitlines()[:SHOWN_LINES]).strip()
    return FailureCause(excerpt, _known_fix(error, plain_output(output), scene))


def _known_fix(error: str, output: str, scene: Scene | None) -> str:
    """Return the fix from the data that applies, or "" if none does."""
    removed = removed_api_in(error)
    if removed:
        return f"{removed.change} Change the source with `patches`, or take a newer release of it."
    for cause in read_data("causes")["cause"]:
        # Most patterns apply only to the error itself. A warning or a list of variables elsewhere
        # in the log says nothing about the cause.
        searched = output if cause.get("anywhere") else error
        match = re.search(cause["pattern"], searched, re.MULTILINE)
        if match and scene:
            return _investigate(cause, match, scene) or match.expand(cause["fix"])
        if match:
            return match.expand(cause["fix"])
    return ""


def _investigate(cause: Mapping[str, Any], match: re.Match[str], scene: Scene) -> str:
    missing = cause.get("missing")
    if missing == "header":
        return why_no_header(match[1], match.string, scene)
    if missing == "module":
        return why_no_module(match[1], scene)
    if missing == "source":
        return why_no_source(match.string, scene)
    return ""
