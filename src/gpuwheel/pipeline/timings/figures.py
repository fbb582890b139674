"""The figures of one build.

The names of the fields are those of `build --json`, so they cannot change. A `start` is in seconds
since the command started.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """A stretch of one cell's time, such as "compiling"."""

    cell: str | None  # It is None for the time before the first cell starts.
    stage: str
    start: float
    seconds: float


@dataclass(frozen=True)
class TimedStep:
    """One run of a compiler or a linker."""

    cell: str
    source: str
    step: str
    start: float
    seconds: float
    cpu_seconds: float
    peak_memory: int
    succeeded: bool


@dataclass(frozen=True)
class Share:
    """What the steps of one cell, file, architecture or tool cost, and what reusing them saved."""

    name: str
    cpu_seconds: float
    saved_cpu_seconds: float
    peak_memory: int  # This is the peak of the largest step.


@dataclass(frozen=True)
class Trimming:
    """How much of torch's headers was left out, summed over every compile of every cell."""

    files: int = 0  # So many included torch's headers.
    files_trimmed: int = 0
    headers: int = 0
    headers_left_out: int = 0
    size: int = 0
    size_left_out: int = 0


@dataclass(frozen=True)
class Timings:
    """Where a build's time went. Each list of shares has the dearest first."""

    seconds: float
    cpu_seconds: float
    saved_cpu_seconds: float
    peak_memory: int  # This is the most that the steps on one machine used at once.
    trimmed: Trimming
    cells: Sequence[Share]
    files: Sequence[Share]
    archs: Sequence[Share]
    tools: Sequence[Share]
    stages: Sequence[Stage]
    steps: Sequence[TimedStep]  # They are kept only for --timings.
