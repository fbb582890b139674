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
from gpuwheel.testing.environment import SuiteEnvironment, passed_variables
from gpuwheel.testing.imports import import_everything
from gpuwheel.testing.project import image_of, stage_project
from gpuwheel.testing.runner import NotRun, Runner, open_runner
from gpuwheel.testing.suite_run import ONLY_IMPORTS, SuiteOutcome, SuiteRun, Testing
from gpuwheel.toolchain.torch.drop import drops_torches

_SECONDS_TO_INSTALL = 1800


@dataclass(frozen=True)
class _Group:
    """The trials of one suite that share a runner."""

    image: Image
    vendor: str
    suite_runs: Sequence[SuiteRun]

    @property
    def suite(self) -> Suite:
        return self.suite_runs[0].suite


def run_suite_runs(
    testing: Testing, suite_runs: Sequence[SuiteRun]
) -> Generator[SuiteOutcome, None, None]:
    """Run the trials group by group, or torch by torch where torches are dropped."""
    groups = _groups(testing, suite_runs)
    if drops_torches():
        # Local suites share uv's cache. They take turns with each torch, so that it is fetched once.
        yield from _run_together(testing, [g for g in groups if g.suite.runner == "local"])
        groups = [group for group in groups if group.suite.runner != "local"]
    for group in groups:
        yield from _run_together(testing, [group])


def _groups(testing: Testing, suite_runs: Sequence[SuiteRun]) -> list[_Group]:
    sharing = defaultdict(list)
    for suite_run in suite_runs:
        image = image_of(
            suite_run.suite, suite_run.recorded_wheel.values(suite_run.cell), testing.project
        )
        vendor = "rocm" if suite_run.cell.accelerator.kind == "rocm" else "cuda"
        sharing[suite_run.suite.name, image, vendor].append(suite_run)
    return [_Group(image, vendor, own) for (_, image, vendor), own in sharing.items()]


def _run_together(testing: Testing, groups: Sequence[_Group]) -> Iterator[SuiteOutcome]:
    """Keep the runners of all these groups open until the last trial has ended."""
    with ExitStack() as stack:
        queue: list[tuple[SuiteRun, _Session]] = []
        for group in groups:
            try:
                session = _open_session(testing, group, stack)
            except NotRun as error:
                yield from (
                    testing.conclude(suite_run, None, error=error) for suite_run in group.suite_runs
                )
                continue
            queue += [(suite_run, session) for suite_run in group.suite_runs]
        if drops_torches():
            queue.sort(key=lambda entry: torch_order(entry[0]))
        while queue:
            suite_run, session = queue.pop(0)
            yield session.run(suite_run)
            if drops_torches():
                free_disk(
                    session.runner,
                    testing.package_sources,
                    suite_run,
                    [later for later, _ in queue],
                )


def _open_session(testing: Testing, group: _Group, stack: ExitStack) -> "_Session":
    suite = group.suite
    commands = len(suite.cases) + len(suite.setup)
    seconds = int(len(group.suite_runs) * (_SECONDS_TO_INSTALL + suite.timeout * commands))
    runner = stack.enter_context(
        open_runner(suite, group.image, group.vendor, seconds, testing.scratch)
    )
    if runner.kind != "local":
        folders = enumerate(testing.package_sources.find_links)
        runner.put({f"links{number}": folder for number, folder in folders}, runner.folder)
    return _Session(testing, runner, group.suite_runs)


@dataclass
class _Session:
    """One suite's time on one runner."""

    testing: Testing
    runner: Runner
    suite_runs: Sequence[SuiteRun]
    _finished: int = 0
    _is_set_up: bool = False
    _setup_failure: GpuwheelError | None = None

    def run(self, suite_run: SuiteRun) -> SuiteOutcome:
        """Run one trial in a new environment, and delete that."""
        remove_tree(suite_run.logs)
        folder = self.runner.folder / str(self._finished)
        self.runner.put({}, folder)
        passed = passed_variables(suite_run.suite.environment_pass)
        settings = self.testing.settings.for_cell(suite_run.cell)
        environment = SuiteEnvironment(
            self.runner,
            self.testing.package_sources,
            suite_run.recorded_wheel,
            suite_run.cell,
            settings,
            folder,
            passed,
        )
        try:
            outcome = self._try(suite_run, environment)
        except GpuwheelError as error:
            outcome = self.testing.conclude(suite_run, environment, error=error)
        self.runner.remove(folder)
        self._finished += 1
        return outcome

    def _try(self, suite_run: SuiteRun, environment: SuiteEnvironment) -> SuiteOutcome:
        suite, conclude = suite_run.suite, self.testing.conclude
        values = suite_run.recorded_wheel.values(suite_run.cell)
        values |= {"project": str(self.runner.folder / "project"), "wheel": str(environment.wheel)}
        self.testing.emit(StageStarted(suite_run.cell.id, f"{suite.name}: installing"))
        environment.create()
        gpus = usable_gpus(suite, environment)
        environment.install_wheel()
        # This comes before the suite's requirements can make up for a missing one.
        imported = import_everything(environment, uses_gpu=bool(gpus))
        if suite is ONLY_IMPORTS:
            return conclude(suite_run, environment, message=str(imported))
        environment.install([template.render(values) for template in suite.requires])
        suite_run.logs.mkdir(parents=True)
        self._set_up(suite_run, environment, gpus, values)
        self.testing.emit(StageStarted(suite_run.cell.id, f"{suite.name}: running"))
        return conclude(
            suite_run, environment, run_cases(suite, environment, gpus, values, suite_run.logs)
        )

    def _set_up(
        self,
        suite_run: SuiteRun,
        environment: SuiteEnvironment,
        gpus: Sequence[Gpu],
        values: Mapping[str, str],
    ) -> None:
        suite, suite_runs, project = (
            suite_run.suite,
            self.suite_runs,
            self.runner.folder / "project",
        )
        if not self._is_set_up:
            self._is_set_up = True
            packages = {
                name for other in suite_runs for name in other.recorded_wheel.wheel.top_level
            }
            without = {
                self.testing.scratch,
                *(other.recorded_wheel.path.parent.resolve() for other in suite_runs),
            } - {self.testing.project()}
            with tempfile.TemporaryDirectory(dir=self.testing.scratch) as staging:
                stage_project(
                    suite, self.testing.project(), Path(staging, "project"), packages, without
                )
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
                    suite_run.logs / "setup.log",
                )
                if failure:
                    self._setup_failure = CommandError(f"`setup` failed: {failure}", output)
                    break
        if self._setup_failure:
            raise self._setup_failure
