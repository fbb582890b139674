"""What a rule is, and what it says."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from gpuwheel.checks.wheel_under_check import WheelUnderCheck

Severity = Literal["error", "warning"]  # an error: some user's install will fail

_SHOWN = 3


@dataclass(frozen=True)
class Fault:
    """A message for which the rule's usual fix would be wrong, with the right one."""

    message: str
    fix: str


Judge = Callable[[WheelUnderCheck], Iterator[str | Fault]]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    fix: str


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    meaning: str
    fix: str
    judge: Judge

    def findings(self, checked: WheelUnderCheck) -> list[Finding]:
        found = dict.fromkeys(self.judge(checked))
        faults = [Fault(each, self.fix) if isinstance(each, str) else each for each in found]
        return [Finding(self.name, self.severity, fault.message, fault.fix) for fault in faults]

    def messages(self, checked: WheelUnderCheck) -> list[str]:
        return [finding.message for finding in self.findings(checked)]


def rule(severity: Severity, *, fix: str) -> Callable[[Judge], Rule]:
    """Make a rule of a function that yields a message, with its evidence, for each fault.

    The function's name is the rule's, which is public. Its docstring is the rule's entry in the manual.
    """
    return lambda judge: Rule(
        judge.__name__.replace("_", "-"), severity, judge.__doc__ or "", fix, judge
    )


def some(items: Iterable[object], shown: int = _SHOWN) -> str:
    """The first few, and how many more there are."""
    texts = list(dict.fromkeys(map(str, items)))
    return ", ".join(texts[:shown]) + (
        f" and {len(texts) - shown} more" if len(texts) > shown else ""
    )


def grouped(pairs: Iterable[tuple[str, object]]) -> Iterator[str]:
    """One message for each fault, however many files have it. `pairs` are a fault and a file."""
    files: dict[str, list[object]] = {}
    for fault, file in pairs:
        files.setdefault(fault, []).append(file)
    return (f"{some(names)}: {fault}" for fault, names in files.items())
