"""Combines a group of wheels, checks the result, and puts it beside them with its record."""

import importlib.metadata
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.checks.judge import Verdict, judge
from gpuwheel.checks.rule import Finding
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.combine.groups import Group
from gpuwheel.combine.refusal import CannotCombine
from gpuwheel.combine.wheel import write_combined
from gpuwheel.core.errors import CommandError
from gpuwheel.core.files import replacing, sha256_of, writing_to
from gpuwheel.core.host import Host
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.wheels.combined import Contents, weights
from gpuwheel.wheels.wheel import read_wheel


@dataclass(frozen=True)
class Combined:
    """A combined wheel that has passed its checks and is in the output folder."""

    wheel: Path
    sha256: str
    record: Path
    contents: Contents
    weights: dict[str, int]
    findings: Sequence[Finding]
    warnings: Sequence[str]


@dataclass(frozen=True)
class Refused:
    """A combined wheel that could not be made, and the reason."""

    name: str
    error: str
    fix: str


def combine_group(group: Group, host: Host) -> Combined | Refused:
    """Make the group's combined wheel in the folder of its labelled wheels."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch, writing_to(Path(scratch)):
            return _combine(group, Path(scratch), host)
    except (CannotCombine, CommandError) as error:
        return Refused(str(group.name), error.message, error.fix)


def _combine(group: Group, scratch: Path, host: Host) -> Combined:
    for labelled in group.wheels:
        if labelled.path.name == str(group.name):
            raise CannotCombine(
                f"the wheel of {labelled.cell.id} has no label, so it has that name already",
                'Remove `local-version = ""`.',
            )
    written = write_combined(group, scratch, host)
    wheel = read_wheel(written.path)
    verdict = judge(WheelUnderCheck(wheel), _waivers(group))
    if verdict.errors:
        message = "\n".join(f"{finding.message} [{finding.rule}]" for finding in verdict.errors)
        fixes = dict.fromkeys(finding.fix for finding in verdict.errors)
        raise CannotCombine(message, "\n".join(fixes))

    folder = group.wheels[-1].path.parent
    record = _record(group, sha256_of(written.path), verdict)
    record_path = write_record(folder, record)
    with replacing(folder / record.wheel) as temporary:
        shutil.copyfile(written.path, temporary)
    return Combined(
        wheel=folder / record.wheel,
        sha256=record.sha256,
        record=record_path,
        contents=written.contents,
        weights=weights(wheel, written.contents),
        findings=verdict.findings,
        warnings=written.warnings,
    )


def _waivers(group: Group) -> set[str]:
    """Return the rules that were waived when the labelled wheels were built."""
    rules: set[str] = set()
    for wheel in group.wheels:
        if wheel.build:
            rules.update(finding.rule for finding in wheel.build.waived)
    return rules


def _record(group: Group, sha256: str, verdict: Verdict) -> BuildRecord:
    last = group.wheels[-1]
    assert last.build
    version = importlib.metadata.version("gpuwheel")
    return BuildRecord(
        wheel=str(group.name),
        sha256=sha256,
        cell=last.cell.to_json(),
        commit=last.build.commit,
        tools={},
        findings=verdict.findings,
        waived=verdict.waived,
        gpuwheel=version,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        matched=last.build.matched,
        package=last.build.package,
        combines=tuple(wheel.sha256 for wheel in group.wheels),
    )
