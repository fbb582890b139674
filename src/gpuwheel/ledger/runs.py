"""The record of one suite's run on one wheel, in one environment."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from gpuwheel.ledger import files
from gpuwheel.settings.kinds import normal_name

Status = Literal[
    "passed", "failed", "not-run", "updated"
]  # updated: it rewrote its reference, which proves nothing


@dataclass(frozen=True)
class CaseResult:
    name: str
    status: Status
    seconds: float
    message: str = ""


@dataclass(frozen=True)
class RunRecord:
    wheel: str
    sha256: str
    suite: str
    definition: str
    python: str
    torch: str | None
    status: Status
    message: str
    cases: Sequence[CaseResult]
    runner: str
    gpus: Sequence[str]  # the names of those that the cases ran on
    driver: str | None
    gpuwheel: str
    time: str


def write_run(wheelhouse: Path, record: RunRecord) -> Path:
    return files.write(wheelhouse, "test", f"{record.suite}-{record.sha256[:12]}", asdict(record))


def read_run(path: Path) -> RunRecord:
    return files.read(path, "test", _parse)


def _parse(data: dict[str, Any]) -> RunRecord:
    plain = (
        "wheel",
        "sha256",
        "definition",
        "python",
        "torch",
        "status",
        "message",
        "runner",
        "driver",
    )
    return RunRecord(
        **{name: data[name] for name in plain},
        suite=normal_name(data["suite"]),
        cases=[CaseResult(**case) for case in data["cases"]],
        gpus=list(map(str, data["gpus"])),
        gpuwheel=data["gpuwheel"],
        time=str(data["time"]),
    )
