"""The record of one suite's run on one wheel, in one environment."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from gpuwheel.ledger import files
from gpuwheel.settings.kinds import normal_name

# "updated" means that the run rewrote its reference file, which proves nothing.
Status = Literal["passed", "failed", "not-run", "updated"]


@dataclass(frozen=True)
class CaseResult:
    """The result of one case of a suite."""

    name: str
    status: Status
    seconds: float
    message: str = ""


@dataclass(frozen=True)
class RunRecord:
    """The result of one suite on one wheel, with one Python and one torch."""

    wheel: str
    sha256: str
    suite: str
    definition: str  # This is a digest of the suite, so a pass ends when the suite changes.
    python: str
    torch: str | None
    status: Status
    message: str
    cases: Sequence[CaseResult]
    runner: str
    gpus: Sequence[str]  # These name the GPUs that the cases ran on.
    driver: str | None
    gpuwheel: str
    time: str
    build: str = ""  # For a combined wheel, this names the build that was tested.

    def to_json(self) -> dict[str, object]:
        fields = asdict(self)
        if not self.build:
            del fields["build"]
        return fields


def write_run(wheelhouse: Path, record: RunRecord) -> Path:
    return files.write(wheelhouse, "test", f"{record.suite}-{record.sha256[:12]}", record.to_json())


def read_run(path: Path) -> RunRecord:
    return files.read(path, "test", _parse)


def _parse(data: dict[str, Any]) -> RunRecord:
    return RunRecord(
        wheel=data["wheel"],
        sha256=data["sha256"],
        suite=normal_name(data["suite"]),
        definition=data["definition"],
        python=data["python"],
        torch=data["torch"],
        status=data["status"],
        message=data["message"],
        cases=[CaseResult(**case) for case in data["cases"]],
        runner=data["runner"],
        gpus=list(map(str, data["gpus"])),
        driver=data["driver"],
        gpuwheel=data["gpuwheel"],
        time=str(data["time"]),
        build=str(data.get("build", "")),
    )
