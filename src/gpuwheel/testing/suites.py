"""Takes each suite through each wheel that it selects, and records the results."""

import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.environment import Gpu
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import StageStarted
from gpuwheel.sources.tree import remove_tree
from gpuwheel.testing.cases import run_cases, run_shell, usable_gpus, visible
from gpuwheel.testing.environment import Environment, passed_variables
from gpuwheel.testing.imports import import_everything
from gpuwheel.testing.project import stage_project
from gpuwheel.testing.runner import NotRun, Runner, open_runner
from gpuwheel.testing.trial import ONLY_IMPORTS, Outcome, Testing, Trial

_SECONDS_TO_INSTALL = 1800


def run_trials(testing: Testing, trials: Sequence[Trial]) -> Generator[Outcome, None, None]:
    """Trials that can share a runner do."""
    groups = defaultdict(list)
    for trial in trials:
        image = trial.suite.image.render(trial.dossier.values(trial.cell)) if trial.suite.image else None
        groups[trial.suite.name, image, trial.cell.accelerator.kind == "rocm"].append(trial)
    for (_, image, is_amd), group in groups.items():
        suite = group[0].suite
        seconds = int(len(group) * (_SECONDS_TO_INSTALL + suite.timeout * (len(suite.cases) + len(suite.setup))))
        with ExitStack() as stack:
            try:
                runner = stack.enter_context(
                    open_runner(suite, image, "rocm" if is_amd else "cuda", seconds, testing.scratch)
                )
            except NotRun as error:
                yield from (testing.conclude(trial, None, error=error) for trial in group)
                continue
            yield from _Session(testing, runner).run(group)


@dataclass
class _Session:
    """One suite's time on one runner."""

    testing: Testing
    runner: Runner
    _is_set_up: bool = False
    _setup_failure: GpuwheelError | None = None

    def run(self, trials: Sequence[Trial]) -> Iterator[Outcome]:
        if self.runner.kind != "local":
            folders = enumerate(self.testing.supply.find_links)
            self.runner.put({f"links{number}": folder for number, folder in folders}, self.runner.folder)
        for number, trial in enumerate(trials):
            remove_tree(trial.logs)
            folder = self.runner.folder / str(number)
            self.runner.put({}, folder)
            passed, settings = (
                passed_variables(trial.suite.environment_pass),
                self.testing.settings.for_cell(trial.cell),
            )
            environment = Environment(
                self.runner, self.testing.supply, trial.dossier, trial.cell, settings, folder, passed
            )
            try:
                outcome = self._try(trial, environment, trials)
            except GpuwheelError as error:
                outcome = self.testing.conclude(trial, environment, error=error)
            self.runner.remove(folder)
            yield outcome

    def _try(self, trial: Trial, environment: Environment, trials: Sequence[Trial]) -> Outcome:
        suite, conclude = trial.suite, self.testing.conclude
        values = trial.dossier.values(trial.cell)
        values |= {"project": str(self.runner.folder / "project"), "wheel": str(environment.wheel)}
        self.testing.emit(StageStarted(trial.cell.id, f"{suite.name}: installing"))
        environment.create()
        gpus = usable_gpus(suite, environment)
        environment.install_wheel()
        # This comes before the suite's requirements can make up for a missing one.
        imported = import_everything(environment, uses_gpu=bool(gpus))
        if suite is ONLY_IMPORTS:
            return conclude(trial, environment, message=str(imported))
        environment.install([template.render(values) for template in suite.requires])
        trial.logs.mkdir(parents=True)
        self._set_up(trial, environment, gpus, values, trials)
        self.testing.emit(StageStarted(trial.cell.id, f"{suite.name}: running"))
        return conclude(trial, environment, run_cases(suite, environment, gpus, values, trial.logs))

    def _set_up(
        self,
        trial: Trial,
        environment: Environment,
        gpus: Sequence[Gpu],
        values: Mapping[str, str],
        trials: Sequence[Trial],
    ) -> None:
        suite, project = trial.suite, self.runner.folder / "project"
        if not self._is_set_up:
            self._is_set_up = True
            packages = {name for other in trials for name in other.dossier.wheel.top_level}
            without = {self.testing.scratch, *(other.dossier.path.parent.resolve() for other in trials)} - {
                self.testing.project()
            }
            with tempfile.TemporaryDirectory(dir=self.testing.scratch) as staging:
                stage_project(suite, self.testing.project(), Path(staging, "project"), packages, without)
                self.runner.host.put(Path(staging, "project"), str(project))
            fixed = {
                name: text.render(values)
                for name, text in suite.environment.items()
                if not text.fields & suite.matrix.keys()
            }
            for command in suite.setup:
                failure, output = run_shell(
                    environment,
                    suite,
                    command.render_shell(values),
                    project,
                    visible(gpus) | fixed,
                    trial.logs / "setup.log",
                )
                if failure:
                    self._setup_failure = CommandError(f"`setup` failed: {failure}", output)
                    break
        if self._setup_failure:
            raise self._setup_failure
