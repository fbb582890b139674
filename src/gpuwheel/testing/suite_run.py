"""One run of a suite on a wheel, and how its result is recorded."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import Emit
from gpuwheel.core.files import writing_to
from gpuwheel.ledger.recorded_wheel import RecordedWheel
from gpuwheel.ledger.runs import CaseResult, RunRecord, Status, write_run
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.testing import comparison
from gpuwheel.testing.cases import CaseRun
from gpuwheel.testing.environment import PackageSources
from gpuwheel.testing.errors import NotRun

# This suite has no command, so it only installs and imports the wheel.
ONLY_IMPORTS = Suite(name=IMPORTS, gpu=False)


@dataclass(frozen=True)
class SuiteRun:
    """One suite on one wheel, with one of the Pythons and torches that the wheel supports."""

    suite: Suite
    recorded_wheel: RecordedWheel
    cell: Cell

    @property
    def build(self) -> str:
        """The name of the build under test, if the wheel is a combined one."""
        return self.recorded_wheel.build_name(self.cell)

    @property
    def title(self) -> str:
        """What messages call it. A labelled wheel and a combined one can have the same cell."""
        if self.build:
            return f"{self.suite.name} (combined wheel)"
        return self.suite.name

    @property
    def logs(self) -> Path:
        """The folder for this run's logs."""
        name = f"{self.recorded_wheel.path.stem}-{self.suite.name}-{self.cell.python.tag}"
        if self.cell.torch:
            name += f"-{self.cell.torch}"
        if self.build:
            name += f"-{self.build}"
        return self.recorded_wheel.path.parent / "logs" / name

    def values(self) -> dict[str, str]:
        """Return the values of the template fields for this wheel and cell."""
        return self.recorded_wheel.values(self.cell)


@dataclass(frozen=True)
class SuiteOutcome:
    """The result of a suite run, with advice on how to fix it if it failed."""

    suite_run: SuiteRun
    record: RunRecord
    fix: str
    # The keys are the cases' names. The key "" has the log of a failure before the cases.
    logs: Mapping[str, Path]


@dataclass
class Testing:
    """What all the runs of one `gpuwheel test` share. It writes their records to the ledger."""

    settings: Settings
    base: Path  # This is the folder of the settings file.
    project: Callable[[], Path]  # Calling this fetches the project, which not every run needs.
    package_sources: PackageSources
    scratch: Path
    emit: Emit
    update_reference: bool = False
    is_in_fleet: bool = False
    _updated: set[Path] = field(default_factory=set)

    def folder_for(self, suite: Suite) -> Path:
        """Return the folder that a suite's files come from.

        A fleet's tests of other people's packages may lie beside its settings file.
        """
        if self.is_in_fleet and suite.files is not None:
            found = [any(self.base.glob(pattern.rstrip("/"))) for pattern in suite.files]
            if all(found):
                return self.base
        return self.project()

    def record_imports(self, suite_run: SuiteRun, driver: str | None, message: str) -> SuiteOutcome:
        """Record that a wheel was installed and imported."""
        record = self._write_record(suite_run, driver, "passed", message, [])
        return SuiteOutcome(suite_run, record, "", {})

    def record_cases(
        self, suite_run: SuiteRun, driver: str | None, cases: Sequence[CaseRun]
    ) -> SuiteOutcome:
        """Compare the numbers of the finished cases, and record the result."""
        cases, status = self._compare(suite_run, cases)
        record = self._write_record(suite_run, driver, status, "", cases)
        logs = {case_run.name: case_run.log for case_run in cases}
        return SuiteOutcome(suite_run, record, "", logs)

    def record_error(
        self, suite_run: SuiteRun, driver: str | None, error: GpuwheelError
    ) -> SuiteOutcome:
        """Record a run that an error ended before its cases had a result."""
        logs = {}
        if isinstance(error, CommandError):
            suite_run.logs.mkdir(parents=True, exist_ok=True)
            log = suite_run.logs / "setup.log"
            with writing_to(log):
                log.write_text(error.output, encoding="utf-8")
            logs[""] = log
        status: Status = "not-run" if isinstance(error, NotRun) else "failed"
        record = self._write_record(suite_run, driver, status, error.message, [])
        return SuiteOutcome(suite_run, record, error.fix, logs)

    def _compare(
        self, suite_run: SuiteRun, cases: Sequence[CaseRun]
    ) -> tuple[Sequence[CaseRun], Status]:
        """Return the cases after their comparison with the baseline or reference, and the status.

        With --update-reference, the first wheel rewrites a reference file. Other wheels that share
        the file are compared with the new numbers.
        """
        suite = suite_run.suite
        if suite.baseline is not None:
            cases = comparison.against_baseline(cases, suite.baseline)
        elif suite.reference:
            file = self.base / suite.reference.render(suite_run.values())
            if not self.update_reference or file in self._updated:
                cases = comparison.against_reference(cases, file, (suite.rtol, suite.atol))
            elif not any(case_run.failure for case_run in cases):
                comparison.write_reference(cases, file)
                self._updated.add(file)
                return cases, "updated"
        if any(case_run.failure for case_run in cases):
            return cases, "failed"
        return cases, "passed"

    def _write_record(
        self,
        suite_run: SuiteRun,
        driver: str | None,
        status: Status,
        message: str,
        cases: Sequence[CaseRun],
    ) -> RunRecord:
        suite, recorded_wheel, cell = suite_run.suite, suite_run.recorded_wheel, suite_run.cell
        definition = ""
        if suite is not ONLY_IMPORTS:
            definition = recorded_wheel.definition(suite, cell, self.base)
        gpu_names: set[str] = set()
        for case_run in cases:
            gpu_names.update(gpu.name for gpu in case_run.gpus)
        record = RunRecord(
            wheel=str(recorded_wheel.wheel.name),
            sha256=recorded_wheel.sha256,
            suite=suite.name,
            definition=definition,
            python=str(cell.python),
            torch=str(cell.torch) if cell.torch else None,
            status=status,
            message=message,
            cases=[_case_result(case_run) for case_run in cases],
            runner=suite.runner,
            gpus=sorted(gpu_names),
            driver=driver or None,
            gpuwheel=importlib.metadata.version("gpuwheel"),
            time=datetime.now(UTC).isoformat(),
            build=suite_run.build,
        )
        write_run(recorded_wheel.path.parent, record)
        return record


def _case_result(case_run: CaseRun) -> CaseResult:
    status: Status = "failed" if case_run.failure else "passed"
    return CaseResult(case_run.name, status, round(case_run.seconds, 2), case_run.failure)
