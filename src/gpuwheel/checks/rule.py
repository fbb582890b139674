"""The `@rule` decorator, the findings that a rule makes, and helpers for its messages."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from gpuwheel.checks.wheel_under_check import WheelUnderCheck

# An error means that the wheel will fail for some user.
Severity = Literal["error", "warning"]

_SHOWN = 3


@dataclass(frozen=True)
class Fault:
    """A message with a fix of its own, for a case in which the rule's usual fix would be wrong."""

    message: str
    fix: str


Judge = Callable[[WheelUnderCheck], Iterator[str | Fault]]


@dataclass(frozen=True)
class Finding:
    """One problem that a rule found in a wheel. Its fields are written as JSON."""

    rule: str
    severity: Severity
    message: str
    fix: str


@dataclass(frozen=True)
class Rule:
    """One check of a wheel, with the texts that the rules reference shows for it."""

    name: str
    severity: Severity
    meaning: str
    fix: str
    judge: Judge
    # In a combined wheel, such a rule runs once. Any other runs on each build.
    is_for_whole_file: bool

    def findings(self, checked: WheelUnderCheck) -> list[Finding]:
        """Run the rule on a wheel. A message that it yields twice gives one finding."""
        findings = []
        for fault in dict.fromkeys(self.judge(checked)):
            if isinstance(fault, Fault):
                findings.append(Finding(self.name, self.severity, fault.message, fault.fix))
            else:
                findings.append(Finding(self.name, self.severity, fault, self.fix))
        return findings


def rule(severity: Severity, *, fix: str, whole_file: bool = False) -> Callable[[Judge], Rule]:
    """Make a rule of a function that yields one message for each problem in a wheel.

    The function's name, with hyphens, is the rule's public name. Its docstring is the rule's entry
    in the rules reference.
    """

    def make_rule(judge: Judge) -> Rule:
        name = judge.__name__.replace("_", "-")
        meaning = " ".join((judge.__doc__ or "").split())
        return Rule(name, severity, meaning, fix, judge, whole_file)

    return make_rule


def some(items: Iterable[object], shown: int = _SHOWN) -> str:
    """List the first few distinct items and count the rest, as in "a, b, c and 2 more"."""
    texts = list(dict.fromkeys(map(str, items)))
    listed = ", ".join(texts[:shown])
    if len(texts) > shown:
        return f"{listed} and {len(texts) - shown} more"
    return listed


def grouped(pairs: Iterable[tuple[str, object]]) -> Iterator[str]:
    """Turn pairs of a fault and a file into one message for each fault, which names its files."""
    files: dict[str, list[object]] = {}
    for fault, file in pairs:
        files.setdefault(fault, []).append(file)
    for fault, names in files.items():
        yield f"{some(names)}: {fault}"
