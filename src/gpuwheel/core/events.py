"""What the stages report while they work. Only the command line turns events into text."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, although work goes on."""

    text: str
    cell: str | None = None
    warning: bool = False


@dataclass(frozen=True)
class StageStarted:
    cell: str
    stage: str


@dataclass(frozen=True)
class StepFinished:
    """One compile step of `source` has run, or an earlier result was reused."""

    cell: str
    source: str
    step: str
    reused: bool
    reason: str  # the evidence for reusing it, or why it had to run


Event = Notice | StageStarted | StepFinished
Emit = Callable[[Event], None]
