"""Finds the waivers that were recorded when a wheel was built, without reading the wheel."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwheel.checks.rule import Finding
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import sha256_of
from gpuwheel.ledger import files
from gpuwheel.ledger.builds import BuildRecord, read_record


def recorded_waivers(wheel: Path) -> Sequence[Finding]:
    """Return the findings that the latest record of these very bytes has waived."""
    records: list[BuildRecord] = []
    for path in files.find(wheel.parent, "build"):
        with suppress(UsageError):  # A record that cannot be read waives nothing.
            records.append(read_record(path))
    if not any(record.waived for record in records):
        return ()
    sha256 = sha256_of(wheel)
    records = [record for record in records if record.sha256 == sha256]
    if not records:
        return ()
    latest = max(records, key=lambda record: record.time)
    return latest.waived
