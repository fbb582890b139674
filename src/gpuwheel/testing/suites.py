"""Runs each suite on each wheel that it selects, and records the results."""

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
from gpuwheel.testing.cases import run_cases, run_shell
from gpuwheel.testing.environment import SuiteEnvironment, passed_variables
from gpuwheel.testing.errors import NotRun
from gpuwheel.testing.gpus import usable_gpus, visibility_variables
from gpuwheel.testing.imports import import_everything
from gpuwheel.testing.project import stage_project
from gpuwheel.testing.runners import RUNNER_CLASSES, open_runner
from gpuwheel.testing.runners.base import Runner, RunnerRequest
from gpuwheel.testing.suite_run import ONLY_IMPORTS, SuiteOutcome, SuiteRun, Testing
from gpuwheel.toolchain.torch.drop import drops_torches

_SECONDS_TO_INSTALL = 1800


@dataclass(frozen=True)
class _Group:
    """The runs of one suite that share a runner."""

    image: Image
    vendor: str
    suite_runs: Sequence[SuiteRun]

    @property
    def suite(self) -> Suite:
        return self.suite_runs[0].suite


def run_suite_runs(
    testing: Testing, suite_runs: Sequence[SuiteRun]
) -> Generator[SuiteOutcome, None, None]:
    """Yield the outcome of each run, with one runner open at a time.

    With GPUWHEEL_DROP_TORCHES, the suites that share uv's cache go torch by torch instead, so that
    each torch is downloaded once.
    """
    together = []
    alone = []
    for group in _groups(testing, suite_runs):
        if drops_torches() and RUNNER_CLASSES[group.suite.runner].shares_uv_cache:
            together.append(group)
        else:
            alone.append(group)
    yield from _run_together(testing, together)
    for group in alone:
        yield from _run_together(testing, [group])


def _groups(testing: Testing, suite_runs: Sequence[SuiteRun]) -> list[_Group]:
    sharing = defaultdict(list)
    for suite_run in suite_runs:
        suite = suite_run.suite
        image = RUNNER_CLASSES[suite.runner].image_for(suite, suite_run.values(), testing.project)
        vendor = "rocm" if suite_run.cell.accelerator.kind == "rocm" else "cuda"
        sharing[suite.name, image, vendor].append(suite_run)
    return [_Group(image, vendor, runs) for (_, image, vendor), runs in sharing.items()]


def _run_together(testing: Testing, groups: Sequence[_Group]) -> Iterator[SuiteOutcome]:
    """Run these groups, and keep all of their runners open until the last run has ended."""
    with ExitStack() as stack:
        queue: list[tuple[SuiteRun, _Session]] = []
        for group in groups:
            try:
                session = _open_session(testing, group, stack)
            except NotRun as error:
                for suite_run in group.suite_runs:
                    yield testing.record_error(suite_run, None, error)
                continue
            queue += [(suite_run, session) for suite_run in group.suite_runs]
        if drops_torches():
            queue.sort(key=lambda entry: _torch_order(entry[0]))
        while queue:
            suite_run, session = queue.pop(0)
            yield session.run(suite_run)
            if drops_torches() and not testing.package_sources.offline:
                session.runner.free_disk(
                    testing.package_sources.tools,
                    suite_run.recorded_wheel.wheel.name.distribution,
                    suite_run.cell,
                    remaining=[later.cell for later, _ in queue],
                )


def _torch_order(suite_run: SuiteRun) -> tuple[str, str]:
    """Return a sort key that brings together the runs of each torch, and then of each Python."""
    cell = suite_run.cell
    return f"{cell.torch} {cell.torch_build}", cell.python.tag


def _open_session(testing: Testing, group: _Group, stack: ExitStack) -> "_Session":
    suite = group.suite
    commands = len(suite.cases) + len(suite.setup)
    seconds = int(len(group.suite_runs) * (_SECONDS_TO_INSTALL + suite.timeout * commands))
    request = RunnerRequest(suite, group.image, group.vendor, seconds, testing.scratch)
    runner = stack.enter_context(open_runner(request))
    find_links = runner.share_folders(testing.package_sources.find_links)
    return _Session(testing, runner, group.suite_runs, find_links)


@dataclass
class _Session:
    """An open runner, on which one suite tests its wheels one after another."""

    testing: Testing
    runner: Runner
    suite_runs: Sequence[SuiteRun]
    find_links: Sequence[str]
    _finished: int = 0
    _is_set_up: bool = False
    _setup_failure: GpuwheelError | None = None

    def run(self, suite_run: SuiteRun) -> SuiteOutcome:
        """Test one wheel in a new environment, and delete that afterwards."""
        remove_tree(suite_run.logs)
        folder = self.runner.folder / str(self._finished)
        self.runner.put({}, folder)
        environment = SuiteEnvironment(
            runner=self.runner,
            package_sources=self.testing.package_sources,
            recorded_wheel=suite_run.recorded_wheel,
            cell=suite_run.cell,
            settings=self.testing.settings.for_cell(suite_run.cell),
            folder=folder,
            find_links=self.find_links,
            passed_env=passed_variables(suite_run.suite.environment_pass),
        )
        try:
            outcome = self._install_and_test(suite_run, environment)
        except GpuwheelError as error:
            outcome = self.testing.record_error(suite_run, environment.driver, error)
        self.runner.remove(folder)
        self._finished += 1
        return outcome

    def _install_and_test(self, suite_run: SuiteRun, environment: SuiteEnvironment) -> SuiteOutcome:
        suite = suite_run.suite
        values = suite_run.values()
        values["project"] = str(self.runner.project_folder)
        values["wheel"] = str(environment.wheel)

        self.testing.emit(StageStarted(suite_run.cell.id, f"{suite_run.title}: installing"))
        environment.create()
        gpus = usable_gpus(suite, environment)
        environment.install_wheel()
        # Import now, before the suite's requirements can make up for one that the wheel lacks.
        imported = import_everything(environment, uses_gpu=bool(gpus))
        if suite is ONLY_IMPORTS:
            return self.testing.record_imports(suite_run, environment.driver, str(imported))

        environment.install([template.render(values) for template in suite.requires])
        suite_run.logs.mkdir(parents=True)
        if not self._is_set_up:
            self._is_set_up = True
            self._copy_project(suite)
            self._setup_failure = self._run_setup(suite_run, environment, gpus, values)
        if self._setup_failure:
            raise self._setup_failure

        self.testing.emit(StageStarted(suite_run.cell.id, f"{suite_run.title}: running"))
        cases = run_cases(suite, environment, gpus, values, suite_run.logs)
        return self.testing.record_cases(suite_run, environment.driver, cases)

    def _copy_project(self, suite: Suite) -> None:
        """Copy the project to the runner, without the wheels and their packages' sources."""
        project = self.testing.folder_for(suite)
        packages: set[str] = set()
        left_out = {self.testing.scratch}
        for suite_run in self.suite_runs:
            packages.update(suite_run.recorded_wheel.wheel.top_level)
            left_out.add(suite_run.recorded_wheel.path.parent.resolve())
        left_out.discard(project)
        with tempfile.TemporaryDirectory(dir=self.testing.scratch) as staging:
            copy = Path(staging, "project")
            stage_project(suite, project, copy, packages, left_out)
            self.runner.host.put(copy, str(self.runner.project_folder))

    @staticmethod
    def _run_setup(
        suite_run: SuiteRun,
        environment: SuiteEnvironment,
        gpus: Sequence[Gpu],
        values: Mapping[str, str],
    ) -> CommandError | None:
        """Run the suite's `setup` commands, and return the error of the first that fails."""
        suite = suite_run.suite
        env = visibility_variables(gpus)
        for name, template in suite.environment.items():
            if template.fields.isdisjoint(suite.matrix):  # The others have a value only in a case.
                env[name] = template.render(values)
        log = suite_run.logs / "setup.log"
        for command in suite.setup:
            failure, output = run_shell(environment, suite, command.render_shell(values), env, log)
            if failure:
                return CommandError(f"`setup` failed: {failure}", output)
        return None
