"""What a rule is, what it looks at and what it says."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.arch import Targets
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.contents import Binary

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Promises:
    """What is claimed for a wheel, beyond what it says itself."""

    targets: Targets
    targets_were_asked_for: bool = True  # as opposed to being the toolkit's default
    abi3: bool = False
    stable_abi: bool = False


@dataclass(frozen=True)
class Subject:
    name: WheelName
    binaries: Sequence[Binary]
    promises: Promises


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    fix: str


Judge = Callable[[Subject], Iterator[str]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    fix: str
    judge: Judge

    def findings(self, subject: Subject) -> list[Finding]:
        return [Finding(self.name, self.severity, message, self.fix) for message in self.judge(subject)]


def rule(name: str, severity: Severity, *, fix: str) -> Callable[[Judge], Rule]:
    """Make a rule of a function that yields one message, with its evidence, for each fault."""
    return lambda judge: Rule(name, severity, fix, judge)
