"""The record of one build."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpuwheel.checks.rule import Finding
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.ledger import files


@dataclass(frozen=True)
class BuildRecord:
    """How one wheel was built, and what the rules found in it."""

    wheel: str
    sha256: str
    cell: Mapping[str, Any]
    commit: str | None
    tools: Mapping[str, Sequence[str]]  # This gives each tool's packages as exact pins.
    findings: Sequence[Finding]
    waived: Sequence[Finding]
    gpuwheel: str
    time: str
    twin: bool = False  # Whether it is the copy without a label, for PyPI.
    matched: bool = False  # Whether it was built with --match, which lifts `exclude` and `only`.


def write_record(wheelhouse: Path, record: BuildRecord) -> Path:
    fields = asdict(record)
    if not record.matched:
        del fields["matched"]
    return files.write(wheelhouse, "build", record.cell["id"], fields)


def read_record(path: Path) -> BuildRecord:
    return files.read(path, "build", _parse)


def _parse(data: dict[str, Any]) -> BuildRecord:
    tools = {}
    for tool, pins in data["tools"].items():
        tools[tool] = [str(pin) for pin in pins]
    return BuildRecord(
        wheel=data["wheel"],
        sha256=data["sha256"],
        cell=dict(data["cell"], id=Cell.from_json(data["cell"]).id),
        commit=data["commit"],
        tools=tools,
        findings=[Finding(**finding) for finding in data["findings"]],
        waived=[Finding(**finding) for finding in data["waived"]],
        gpuwheel=data["gpuwheel"],
        time=str(data["time"]),
        twin=bool(data["twin"]),
        matched=bool(data.get("matched")),
    )


def newest_records(paths: Sequence[Path]) -> dict[str, BuildRecord]:
    """Return the last record of each cell. A path is a record, a ledger or a wheelhouse."""
    records: list[BuildRecord] = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [*sorted(path.glob("build-*.json")), *files.find(path, "build")]
        if not found:
            raise UsageError(f"{path} holds no build records")
        records += map(read_record, found)
    # A later record replaces an earlier one. A twin counts as earlier than the wheel it copies.
    records.sort(key=lambda record: (record.time, not record.twin))
    return {record.cell["id"]: record for record in records}
