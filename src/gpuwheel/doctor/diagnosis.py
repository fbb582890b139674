"""What the doctor says."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.checks.rule import Severity


@dataclass(frozen=True)
class Remedy:
    title: str
    command: str = ""  # for a shell
    note: str = ""  # when the command does not serve as it stands


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    cause: str  # one sentence, which may have evidence on further lines
    remedies: Sequence[Remedy]  # alternatives, the best first
    severity: Severity = "error"
