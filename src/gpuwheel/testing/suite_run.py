"""One suite on one wheel, and its record."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import Emit
from gpuwheel.ledger.files import writing_to
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.ledger.runs import CaseResult, RunRecord, Status, write_run
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.testing import comparison
from gpuwheel.testing.cases import CaseRun
from gpuwheel.testing.environment import PackageSources, SuiteEnvironment
from gpuwheel.testing.runner import NotRun

ONLY_IMPORTS = Suite(name=IMPORTS, gpu=False)


@dataclass(frozen=True)
class SuiteRun:
    """One suite on one wheel, with one of the Pythons and torches that the wheel stands for."""

    suite: Suite
    recorded_wheel: RecordedWheel
    cell: Cell

    @property
    def logs(self) -> Path:
        parts = (
            self.recorded_wheel.path.stem,
            self.suite.name,
            self.cell.python.tag,
            self.cell.torch,
        )
        name = "-".join(map(str, filter(None, parts)))
        return self.recorded_wheel.path.parent / "logs" / name


@dataclass(frozen=True)
class SuiteOutcome:
    suite_run: SuiteRun
    record: RunRecord
    fix: str
    logs: Mapping[str, Path]  # by case; under "", that of a failure before the cases


@dataclass
class Testing:
    """What all the trials of one `test` share."""

    settings: Settings
    base: Path  # the folder of the settings
    project: Callable[[], Path]
    package_sources: PackageSources
    scratch: Path
    emit: Emit
    update_reference: bool = False
    _updated: set[Path] = field(default_factory=set)

    def _judge(self, suite_run: SuiteRun, cases: list[CaseRun]) -> tuple[list[CaseRun], Status]:
        """Where wheels share a reference, the first rewrites it and the others are held against that."""
        suite = suite_run.suite
        if suite.baseline is not None:
            cases = comparison.against_baseline(cases, suite.baseline)
        elif suite.reference:
            file = self.base / suite.reference.render(
                suite_run.recorded_wheel.values(suite_run.cell)
            )
            if not self.update_reference or file in self._updated:
                cases = comparison.against_reference(cases, file, (suite.rtol, suite.atol))
            elif not any(ran.failure for ran in cases):
                comparison.write_reference(cases, file)
                self._updated.add(file)
                return cases, "updated"
        return cases, "failed" if any(ran.failure for ran in cases) else "passed"

    def conclude(
        self,
        suite_run: SuiteRun,
        environment: SuiteEnvironment | None,
        cases: Sequence[CaseRun] = (),
        error: GpuwheelError | None = None,
        message: str = "",
    ) -> SuiteOutcome:
        logs = {ran.name: ran.log for ran in cases}
        if error:
            status: Status = "not-run" if isinstance(error, NotRun) else "failed"
            if isinstance(error, CommandError):
                suite_run.logs.mkdir(parents=True, exist_ok=True)
                log = logs[""] = suite_run.logs / "setup.log"
                with writing_to(log):
                    log.write_text(error.output, encoding="utf-8")
        else:
            cases, status = self._judge(suite_run, list(cases))
        record = RunRecord(
            wheel=str(suite_run.recorded_wheel.wheel.name),
            sha256=suite_run.recorded_wheel.sha256,
            suite=suite_run.suite.name,
            definition=""
            if suite_run.suite is ONLY_IMPORTS
            else suite_run.recorded_wheel.definition(suite_run.suite, suite_run.cell, self.base),
            python=str(suite_run.cell.python),
            torch=str(suite_run.cell.torch) if suite_run.cell.torch else None,
            status=status,
            message=error.message if error else message,
            cases=[
                CaseResult(
                    r.name, "failed" if r.failure else "passed", round(r.seconds, 2), r.failure
                )
                for r in cases
            ],
            runner=suite_run.suite.runner,
            gpus=sorted({gpu.name for ran in cases for gpu in ran.gpus}),
            driver=(environment and environment.driver) or None,
            gpuwheel=importlib.metadata.version("gpuwheel"),
            time=datetime.now(UTC).isoformat(),
        )
        write_run(suite_run.recorded_wheel.path.parent, record)
        return SuiteOutcome(suite_run, record, error.fix if error else "", logs)
