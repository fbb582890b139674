"""Wheels as arguments, and findings about them as output."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from gpuwheel.checks.rule import Finding
from gpuwheel.cli import output
from gpuwheel.core.errors import UsageError


def find_wheels(given: Sequence[Path]) -> list[Path]:
    """A folder stands for the wheels in it."""
    wheels = []
    for path in given:
        if not path.exists():
            raise UsageError(f"{path} does not exist")
        if not (found := sorted(path.glob("*.whl")) if path.is_dir() else [path]):
            raise UsageError(f"{path} holds no wheels")
        if not all(wheel.is_file() and os.access(wheel, os.R_OK) for wheel in found):
            raise UsageError(f"{path} cannot be read")
        wheels += found
    return list(dict.fromkeys(wheels))


def finding_json(wheel: Path, finding: Finding) -> dict[str, str]:
    return {"wheel": wheel.name, **asdict(finding)}


def show_findings(title: str, findings: Sequence[Finding]) -> None:
    """A fix is shown once, after the last finding of its rule."""
    for number, finding in enumerate(findings):
        headline, _, evidence = finding.message.partition("\n")
        is_last = all(later.rule != finding.rule for later in findings[number + 1 : number + 2])
        details = "\n".join(filter(None, (evidence, finding.fix * is_last)))
        output.labelled(finding.severity, f"{title}{headline} [{finding.rule}]", details)


def annotate(name: str, findings: Sequence[Finding]) -> None:
    """Put the findings on the page of a run of GitHub Actions."""
    for finding in findings if os.environ.get("GITHUB_ACTIONS") else ():
        text = (
            output.as_text(f"{name}: {finding.message}\n{finding.fix}")
            .replace("%", "%25")
            .replace("\n", "%0A")
        )
        click.echo(f"::{finding.severity} title={finding.rule}::{text}", err=True)
