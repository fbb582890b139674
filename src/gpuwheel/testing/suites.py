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
from gpuwheel.core.image import Image
from gpuwheel.core.tree import remove_tree
from gpuwheel.settings.suites import Suite
from gpuwheel.testing.cases import run_cases, run_shell, usable_gpus, visible
from gpuwheel.testing.disk import free_disk, torch_order
from gpuwheel.testing.environment import Environment, passed_variables
from gpuwheel.testing.imports import import_everything
from gpuwheel.testing.project import image_of, stage_project
from gpuwheel.testing.runner import NotRun, Runner, open_runner
from gpuwheel.testing.trial import ONLY_IMPORTS, Outcome, Testing, Trial
from gpuwheel.toolchain.torch.drop import drops_torches

_SECONDS_TO_INSTALL = 1800


@dataclass(frozen=True)
class _Group:
    """The trials of one suite that share a runner."""

    image: Image
    vendor: str
    trials: Sequence[Trial]

    @property
    def suite(self) -> Suite:
        return self.trials[0].suite


def run_trials(testing: Testing, trials: Sequence[Trial]) -> Generator[Outcome, None, None]:
    """Run the trials group by group, or torch by torch where torches are dropped."""
    groups = _groups(testing, trials)
    if drops_torches():
        # Local suites share uv's cache. They take turns with each torch, so that it is fetched once.
        yield from _run_together(testing, [g for g in groups if g.suite.runner == "local"])
        groups = [group for group in groups if group.suite.runner != "local"]
    for group in groups:
        yield from _run_together(testing, [group])


def _groups(testing: Testing, trials: Sequence[Trial]) -> list[_Group]:
    sharing = defaultdict(list)
    for trial in trials:
        image = image_of(trial.suite, trial.dossier.values(trial.cell), testing.project)
        vendor = "rocm" if trial.cell.accelerator.kind == "rocm" else "cuda"
        sharing[trial.suite.name, image, vendor].append(trial)
    return [_Group(image, vendor, own) for (_, image, vendor), own in sharing.items()]


def _run_together(testing: Testing, groups: Sequence[_Group]) -> Iterator[Outcome]:
    """Keep the runners of all these groups open until the last trial has ended."""
    with ExitStack() as stack:
        queue: list[tuple[Trial, _Session]] = []
        for group in groups:
            try:
                session = _open_session(testing, group, stack)
            except NotRun as error:
                yield from (testing.conclude(trial, None, error=error) for trial in group.trials)
                continue
            queue += [(trial, session) for trial in group.trials]
        if drops_torches():
            queue.sort(key=lambda entry: torch_order(entry[0]))
        while queue:
            trial, session = queue.pop(0)
            yield session.run(trial)
            if drops_torches():
                free_disk(session.runner, testing.supply, trial, [later for later, _ in queue])


def _open_session(testing: Testing, group: _Group, stack: ExitStack) -> "_Session":
    suite = group.suite
    commands = len(suite.cases) + len(suite.setup)
    seconds = int(len(group.trials) * (_SECONDS_TO_INSTALL + suite.timeout * commands))
    runner = stack.enter_context(open_runner(suite, group.image, group.vendor, seconds, testing.scratch))
    if runner.kind != "local":
        folders = enumerate(testing.supply.find_links)
        runner.put({f"links{number}": folder for number, folder in folders}, runner.folder)
    return _Session(testing, runner, group.trials)


@dataclass
class _Session:
    """One suite's time on one runner."""

    testing: Testing
    runner: Runner
    trials: Sequence[Trial]
    _finished: int = 0
    _is_set_up: bool = False
    _setup_failure: GpuwheelError | None = None

    def run(self, trial: Trial) -> Outcome:
        """Run one trial in a new environment, and delete that."""
        remove_tree(trial.logs)
        folder = self.runner.folder / str(self._finished)
        self.runner.put({}, folder)
        passed = passed_variables(trial.suite.environment_pass)
        settings = self.testing.settings.for_cell(trial.cell)
        environment = Environment(self.runner, self.testing.supply, trial.dossier, trial.cell, settings, folder, passed)
        try:
            outcome = self._try(trial, environment)
        except GpuwheelError as error:
            outcome = self.testing.conclude(trial, environment, error=error)
        self.runner.remove(folder)
        self._finished += 1
        return outcome

    def _try(self, trial: Trial, environment: Environment) -> Outcome:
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
        self._set_up(trial, environment, gpus, values)
        self.testing.emit(StageStarted(trial.cell.id, f"{suite.name}: running"))
        return conclude(trial, environment, run_cases(suite, environment, gpus, values, trial.logs))

    def _set_up(
        self,
        trial: Trial,
        environment: Environment,
        gpus: Sequence[Gpu],
        values: Mapping[str, str],
    ) -> None:
        suite, trials, project = trial.suite, self.trials, self.runner.folder / "project"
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
