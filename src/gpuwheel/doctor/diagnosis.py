"""The doctor's results: a diagnosis, and the ways to fix it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.checks.rule import Severity


@dataclass(frozen=True)
class Remedy:
    """One way to fix a problem."""

    title: str
    command: str = ""  # The user pastes this into a shell.
    note: str = ""  # This says when the command must be changed first.


@dataclass(frozen=True)
class Diagnosis:
    """One problem with a package or with the machine."""

    kind: str
    cause: str  # This is one sentence, and may have details on further lines.
    remedies: Sequence[Remedy]  # These are alternatives, with the best one first.
    severity: Severity = "error"
