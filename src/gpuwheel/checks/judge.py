"""Collects all the rules, and runs them on a wheel."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from types import ModuleType

from gpuwheel.checks import (
    beside_torch,
    builds,
    destinations,
    gpu_code,
    libraries,
    linking,
    loading,
    metadata,
    numpy,
    tags,
    torch,
)
from gpuwheel.checks.by_build import findings_by_build
from gpuwheel.checks.rule import Finding, Rule
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.errors import UsageError
from gpuwheel.settings.kinds import unknown

# Each module is a section of the rules reference, and its docstring is the section's heading.
_MODULES = (
    metadata,
    tags,
    loading,
    gpu_code,
    libraries,
    linking,
    torch,
    beside_torch,
    numpy,
    builds,
    destinations,
)


def _rules_in(module: ModuleType) -> list[Rule]:
    return [value for value in vars(module).values() if isinstance(value, Rule)]


GROUPS = {module: _rules_in(module) for module in _MODULES}
RULES = {rule.name: rule for rule in chain.from_iterable(GROUPS.values())}


@dataclass(frozen=True)
class Verdict:
    """What the rules found in one wheel. Errors come before warnings."""

    findings: Sequence[Finding]
    waived: Sequence[Finding]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def judge(checked: WheelUnderCheck, waive: Collection[str] = ()) -> Verdict:
    """Run every rule on a wheel, and set aside the findings of the rules named in `waive`."""
    found = []
    if checked.contents:
        found = findings_by_build(checked, checked.contents, RULES.values())
    else:
        for rule in RULES.values():
            found += rule.findings(checked)
    found.sort(key=lambda finding: finding.severity)  # "error" sorts before "warning".
    return Verdict(
        findings=[finding for finding in found if finding.rule not in waive],
        waived=[finding for finding in found if finding.rule in waive],
    )


def how_to_waive(findings: Iterable[Finding]) -> str:
    """Return the sentence that tells how to accept these findings."""
    rules = ", ".join(dict.fromkeys(f'"{finding.rule}"' for finding in findings))
    return f"If the wheel is right as it is, set waive = [{rules}]."


def require_rules(names: Collection[str], where: str) -> None:
    """Raise a UsageError if a name is not a rule's. `where` says where the user gave it."""
    for name in names:
        if name not in RULES:
            raise UsageError(
                unknown("rule", name, RULES) + where, "docs/reference/rules.md lists the rules."
            )
