"""Shows what the rules found in a wheel. Both `check` and `build` use this."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from gpuwheel import ci_service
from gpuwheel.checks.rule import Finding
from gpuwheel.cli import output


def finding_json(wheel: Path, finding: Finding) -> dict[str, str]:
    """Return one finding as the JSON output lists it."""
    return {"wheel": wheel.name, **asdict(finding)}


def show_findings(title: str, findings: Sequence[Finding]) -> None:
    """Print each finding after `title`. A fix is shown once, after the last finding of its rule."""
    for number, finding in enumerate(findings, 1):
        headline, _, details = finding.message.partition("\n")
        is_last_of_rule = number == len(findings) or findings[number].rule != finding.rule
        if is_last_of_rule and finding.fix:
            details = f"{details}\n{finding.fix}" if details else finding.fix
        output.labelled(finding.severity, f"{title}{headline} [{finding.rule}]", details)


def annotate(name: str, findings: Sequence[Finding]) -> None:
    """Put the findings on the page of the CI run, if the CI service has annotations."""
    for finding in findings:
        text = output.as_text(f"{name}: {finding.message}\n{finding.fix}")
        line = ci_service.annotation(finding.severity, finding.rule, text)
        if line:
            click.echo(line, err=True)
