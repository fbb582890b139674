"""All the rules, and their verdict on one wheel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpuwheel.checks import (
    beside_torch,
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
from gpuwheel.checks.rule import Finding, Rule
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.errors import UsageError
from gpuwheel.settings.kinds import unknown

GROUPS = {
    module: [value for value in vars(module).values() if isinstance(value, Rule)]
    for module in (
        metadata,
        tags,
        loading,
        gpu_code,
        libraries,
        linking,
        torch,
        beside_torch,
        numpy,
        destinations,
    )
}
RULES = {rule.name: rule for rules in GROUPS.values() for rule in rules}


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding]  # errors first
    waived: Sequence[Finding]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def judge(checked: WheelUnderCheck, waive: Collection[str] = ()) -> Verdict:
    found = sorted(
        (f for rule in RULES.values() for f in rule.findings(checked)), key=lambda f: f.severity
    )
    return Verdict([f for f in found if f.rule not in waive], [f for f in found if f.rule in waive])


def require_rules(names: Collection[str], where: str) -> None:
    for name in names:
        if name not in RULES:
            raise UsageError(
                unknown("rule", name, RULES) + where, "docs/reference/rules.md lists the rules."
            )
