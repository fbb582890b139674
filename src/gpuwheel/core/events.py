"""What the stages and the pipeline report while they work.

Only the command line turns events into text. Events hold plain data, so that they can come out of
a container as JSON.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

COMPILING = "compiling"  # In this stage of a cell, the project's build backend runs.
FINISHING = "finishing"  # This stage follows once the backend has made its wheel.
BUILT = "built"  # This is the result of a cell whose wheel was delivered.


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
    is_minor: bool = False  # It is timed, but not worth a line of its own.
    files: int | None = None  # With --part, only so many of the cell's files are to be compiled.


@dataclass(frozen=True)
class StepFinished:
    """One compile step of `source` has run, or an earlier result was reused."""

    cell: str
    source: str
    step: str
    reused: bool
    reason: str  # Why it could be reused, or why it had to run.
    cpu_seconds: float = 0.0  # What it took, now or when it last ran. It is 0 if that is unknown.


@dataclass(frozen=True)
class CommandRan:
    """A compiler or a linker has ended, whether it ran a step, preprocessed or linked."""

    cell: str
    source: str
    step: str
    started: float  # This is a `time.time()`, which is the same inside a container.
    seconds: float
    cpu_seconds: float
    peak_memory: int
    peak_memory_of_all: int  # The most that all steps on its machine used at once, while it ran.
    succeeded: bool


@dataclass(frozen=True)
class HeadersTrimmed:
    """A file that includes torch's headers was compiled with only some of them, or with all."""

    cell: str
    source: str
    headers: int  # So many of torch's headers were included.
    headers_left_out: int
    size: int  # The preprocessed text had so many bytes, with all the headers.
    size_left_out: int
    reason: str  # What was left out, or why nothing was.


@dataclass(frozen=True)
class Explanation:
    """What --explain says about one cell. It is empty without that flag."""

    steps: tuple[StepFinished, ...] = ()
    trimmed: tuple[HeadersTrimmed, ...] = ()


@dataclass(frozen=True)
class CellEnded:
    """The work on a cell is over."""

    cell: str
    result: str  # A few words, such as "built". It is empty if other events tell the result.
    log: Path | None = None
    explanation: Explanation = Explanation()


@dataclass(frozen=True)
class BuildStarted:
    """The cells of a build are about to start."""

    cell_count: int


@dataclass(frozen=True)
class CellProgress:
    """How far a cell has got in its stage. What cannot be known is None."""

    cell: str
    stage: str
    files_done: int = 0
    files: int | None = None
    is_remembered: bool = False  # `files` is the number that an earlier build had.
    percentage: int | None = None  # make tells this in place of a number of files.
    seconds_left: float | None = None


@dataclass(frozen=True)
class BuildProgress:
    """The state of the cells that are running. It comes every second, and with each stage."""

    cells: tuple[CellProgress, ...]
    seconds_left: float | None  # This is for the whole build.


@dataclass(frozen=True)
class BuildEnded:
    """No cell of the build is running any more."""


Event = (
    Notice
    | Failure
    | StageStarted
    | StepFinished
    | CommandRan
    | HeadersTrimmed
    | CellEnded
    | BuildStarted
    | BuildProgress
    | BuildEnded
)
Emit = Callable[[Event], None]
