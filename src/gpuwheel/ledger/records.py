"""The record of one build. This is a stored format: docs/ledger.md describes it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpuwheel.checks.rule import Finding
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import replacing

FORMAT = 1
FOLDER = "ledger"


@dataclass(frozen=True)
class BuildRecord:
    wheel: str
    sha256: str
    cell: Mapping[str, Any]
    commit: str | None
    tools: Mapping[str, Sequence[str]]  # for each tool, its packages as exact pins
    findings: Sequence[Finding]
    waived: Sequence[Finding]
    gpuwheel: str
    time: str


def write_record(wheelhouse: Path, record: BuildRecord) -> Path:
    """Name the file after its contents, so that no record ever replaces another."""
    text = json.dumps({"format": FORMAT, "kind": "build", **asdict(record)}, indent=2) + "\n"
    path = wheelhouse / FOLDER / f"build-{record.cell['id']}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return path


def read_record(path: Path) -> BuildRecord:
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer gpuwheel", "Upgrade gpuwheel.")
        return BuildRecord(
            wheel=data["wheel"],
            sha256=data["sha256"],
            cell=dict(data["cell"], id=str(data["cell"]["id"])),
            commit=data["commit"],
            tools={tool: [str(pin) for pin in pins] for tool, pins in data["tools"].items()},
            findings=[Finding(**finding) for finding in data["findings"]],
            waived=[Finding(**finding) for finding in data["waived"]],
            gpuwheel=data["gpuwheel"],
            time=str(data["time"]),
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a build record") from None


def newest_records(paths: Sequence[Path]) -> dict[str, BuildRecord]:
    """The last record of each cell, from record files, ledgers and wheelhouses."""
    records: list[BuildRecord] = []
    for path in paths:
        files = [*path.glob("build-*.json"), *path.glob(f"{FOLDER}/build-*.json")] if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no build records")
        records += map(read_record, sorted(files))
    return {record.cell["id"]: record for record in sorted(records, key=lambda record: record.time)}
