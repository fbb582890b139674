"""What the stages and the pipeline report while they work.

Only the command line turns events into text. Events hold plain data, so that they can come out of
a container as JSON.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, although work goes on."""

    text: str
    cell: str | None = None
    warning: bool = False
    fix: str = ""  # What to do about a warning.


@dataclass(frozen=True)
class Failure:
    """A part of the work has failed, and the rest goes on."""

    message: str
    details: str = ""  # The fix, or the last lines that a program printed.


@dataclass(frozen=True)
class StageStarted:
    """A cell has reached a new stage, such as "compiling"."""

    cell: str
    stage: str


@dataclass(frozen=True)
class StepFinished:
    """One compile step of `source` has run, or an earlier result was reused."""

    cell: str
    source: str
    step: str
    reused: bool
    reason: str  # Why it could be reused, or why it had to run.


Event = Notice | Failure | StageStarted | StepFinished
Emit = Callable[[Event], None]
