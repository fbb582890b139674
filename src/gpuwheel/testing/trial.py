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
from gpuwheel.ledger.recorded_wheel import Dossier
from gpuwheel.ledger.runs import CaseResult, RunRecord, Status, write_run
from gpuwheel.settings.model import Settings
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.testing import judging
from gpuwheel.testing.cases import Ran
from gpuwheel.testing.environment import Environment, Supply
from gpuwheel.testing.runner import NotRun

ONLY_IMPORTS = Suite(name=IMPORTS, gpu=False)


@dataclass(frozen=True)
class Trial:
    """One suite on one wheel, with one of the Pythons and torches that the wheel stands for."""

    suite: Suite
    dossier: Dossier
    cell: Cell

    @property
    def logs(self) -> Path:
        parts = (self.dossier.path.stem, self.suite.name, self.cell.python.tag, self.cell.torch)
        name = "-".join(map(str, filter(None, parts)))
        return self.dossier.path.parent / "logs" / name


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    record: RunRecord
    fix: str
    logs: Mapping[str, Path]  # by case; under "", that of a failure before the cases


@dataclass
class Testing:
    """What all the trials of one `test` share."""

    settings: Settings
    base: Path  # the folder of the settings
    project: Callable[[], Path]
    supply: Supply
    scratch: Path
    emit: Emit
    update_reference: bool = False
    _updated: set[Path] = field(default_factory=set)

    def _judge(self, trial: Trial, cases: list[Ran]) -> tuple[list[Ran], Status]:
        """Where wheels share a reference, the first rewrites it and the others are held against that."""
        suite = trial.suite
        if suite.baseline is not None:
            cases = judging.against_baseline(cases, suite.baseline)
        elif suite.reference:
            file = self.base / suite.reference.render(trial.dossier.values(trial.cell))
            if not self.update_reference or file in self._updated:
                cases = judging.against_reference(cases, file, (suite.rtol, suite.atol))
            elif not any(ran.failure for ran in cases):
                judging.write_reference(cases, file)
                self._updated.add(file)
                return cases, "updated"
        return cases, "failed" if any(ran.failure for ran in cases) else "passed"

    def conclude(
        self,
        trial: Trial,
        environment: Environment | None,
        cases: Sequence[Ran] = (),
        error: GpuwheelError | None = None,
        message: str = "",
    ) -> Outcome:
        logs = {ran.name: ran.log for ran in cases}
        if error:
            status: Status = "not-run" if isinstance(error, NotRun) else "failed"
            if isinstance(error, CommandError):
                trial.logs.mkdir(parents=True, exist_ok=True)
                log = logs[""] = trial.logs / "setup.log"
                with writing_to(log):
                    log.write_text(error.output, encoding="utf-8")
        else:
            cases, status = self._judge(trial, list(cases))
        record = RunRecord(
            wheel=str(trial.dossier.wheel.name),
            sha256=trial.dossier.sha256,
            suite=trial.suite.name,
            definition=""
            if trial.suite is ONLY_IMPORTS
            else trial.dossier.definition(trial.suite, trial.cell, self.base),
            python=str(trial.cell.python),
            torch=str(trial.cell.torch) if trial.cell.torch else None,
            status=status,
            message=error.message if error else message,
            cases=[
                CaseResult(r.name, "failed" if r.failure else "passed", round(r.seconds, 2), r.failure) for r in cases
            ],
            runner=trial.suite.runner,
            gpus=sorted({gpu.name for ran in cases for gpu in ran.gpus}),
            driver=(environment and environment.driver) or None,
            gpuwheel=importlib.metadata.version("gpuwheel"),
            time=datetime.now(UTC).isoformat(),
        )
        write_run(trial.dossier.path.parent, record)
        return Outcome(trial, record, error.fix if error else "", logs)
