"""Decides which suites run on which wheels, and runs them."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from gpuwheel.core import units
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.events import Emit, Failure, Notice
from gpuwheel.core.files import require_writable, shown_path
from gpuwheel.core.host import Host, cancelling
from gpuwheel.hosts.local import LocalHost
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels, select_wheels
from gpuwheel.net.network import offline
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed, parsed
from gpuwheel.pipeline.request import ONLY_SETTINGS, Request, open_request
from gpuwheel.pipeline.wheel_paths import find_wheels
from gpuwheel.settings import kinds
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.sources.fetch import fetch, take_snapshot
from gpuwheel.sources.project import project_folder
from gpuwheel.testing.environment import PackageSources
from gpuwheel.testing.project import chosen_files
from gpuwheel.testing.reports import tail_of
from gpuwheel.testing.suite_run import ONLY_IMPORTS, SuiteOutcome, SuiteRun, Testing
from gpuwheel.testing.suites import run_suite_runs
from gpuwheel.toolchain.python.inspection import find_interpreter
from gpuwheel.toolchain.store import ToolStore

_LOG_LINES_SHOWN = 15


class NothingToTest(UsageError):
    """No suite would run on any wheel."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"there is nothing to test: {reason}")
        self.reason = reason


@dataclass(frozen=True)
class TestOptions:
    """Which suites to run, and where. Each field holds the flag of the same name."""

    suite: tuple[str, ...] = ()
    # These two choose among the environments that a wheel supports. They override no setting.
    python: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    update_reference: bool = False
    runner: str | None = None
    link_from: str | None = None
    find_links: tuple[Path, ...] = ()
    junit: Path | None = None

    def selector(self) -> Selector:
        """Return the selector for the environments that --python and --torch choose."""
        axes = {}
        for axis, given in (("python", self.python), ("torch", self.torch)):
            if given:
                axes[axis] = list(given)
                # Each flag is read alone first, so that an error can name it.
                parsed(f"--{axis}", kinds.SELECTOR.read, {axis: axes[axis]})
        selector: Selector = kinds.SELECTOR.read(axes)
        return selector


@dataclass(frozen=True)
class TestReport:
    """The outcome of each suite on each wheel, and the place for their JUnit file."""

    outcomes: Sequence[SuiteOutcome]
    junit: Path

    @property
    def exit_status(self) -> int:
        for outcome in self.outcomes:
            if outcome.record.status not in ("passed", "updated"):
                return 1
        return 0


def test(
    wheels: Sequence[Path],
    project: ProjectOptions,
    cells: CellOptions,
    options: TestOptions,
    emit: Emit,
) -> TestReport:
    """Test the selected wheels among these files and folders, or else those in wheelhouse/."""
    paths = find_wheels(wheels or [Path("wheelhouse")])
    options.selector()  # A mistake in a flag is reported before anything is fetched.
    with open_request(project, cells, emit, ONLY_SETTINGS) as request:
        recorded_wheels = open_recorded_wheels(paths, request.settings)
        # A wheel that the user names is tested even if the settings would not build it.
        selected, others = select_wheels(recorded_wheels, request.selection, exempt=set(wheels))
        for reason, count in Counter(reason for _, reason in others).items():
            emit(Notice(f"leaving out {count} of {units.count(len(paths), 'wheel')}: {reason}"))
        if not selected:
            raise NothingToTest("the flags and settings select no wheel")
        return run_tests(request, selected, options, emit)


def run_tests(
    request: Request,
    recorded_wheels: Sequence[RecordedWheel],
    options: TestOptions,
    emit: Emit,
) -> TestReport:
    """Run the suites on all of these wheels, and record the results beside them."""
    is_offline = request.cell_options.offline
    suite_runs = _plan_suite_runs(recorded_wheels, request.settings.suites, options)
    suite_runs = _runnable_here(suite_runs, emit)
    _emit_unselected_builds(recorded_wheels, emit)
    folders = [recorded_wheel.path.parent for recorded_wheel in recorded_wheels]
    for folder in dict.fromkeys(folders):
        fix = "The results are kept beside the wheels, so copy that folder first."
        require_writable(folder, fix)
    outcomes = []
    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch,
        cancelling(LocalHost()) as host,
        offline(is_offline),
    ):
        tools = ToolStore(tools_dir(), host, lambda title: emit(Notice(f"fetching {title}")))
        # The project is fetched at most once, and only if a suite needs its files.
        project = cache(partial(_fetch_project, request, Path(scratch), tools, host))
        link_from = options.link_from
        if link_from and Path(link_from).is_dir():  # Any other may be on a remote runner.
            link_from = str(find_interpreter(link_from, "--link-from"))
        sources = PackageSources(tools, is_offline, options.find_links, link_from)
        testing = Testing(
            request.settings,
            request.base,
            project,
            sources,
            Path(scratch),
            emit,
            options.update_reference,
            is_in_fleet=request.package is not None,
        )
        for suite in (suite_run.suite for suite_run in suite_runs):
            if suite.files is not None:
                chosen_files(suite, testing.folder_for(suite))  # A wrong pattern fails early.
        with closing(run_suite_runs(testing, suite_runs)) as running:
            for outcome in running:
                _emit_problems(outcome, emit)
                outcomes.append(outcome)
    return TestReport(outcomes, options.junit or folders[0] / "logs" / "junit.xml")


def _fetch_project(request: Request, scratch: Path, tools: ToolStore, host: Host) -> Path:
    """Return the project's folder. With patches, it is a patched copy in `scratch`."""
    root = fetch(request.location, scratch / "source", tools.uv)
    if not request.patches:
        return project_folder(root, request.subdirectory)
    snapshot = take_snapshot(
        host,
        root,
        scratch / "patched",
        subdirectory=request.subdirectory,
        patches=request.patches,
        without=(),
    )
    return snapshot.folder


def _plan_suite_runs(
    recorded_wheels: Sequence[RecordedWheel], configured: Sequence[Suite], options: TestOptions
) -> list[SuiteRun]:
    """Pair each wheel with the suites that select it. A build with none is still imported."""
    names = listed(options.suite)
    suites = _chosen_suites(configured, names, options.runner)
    suite_runs = []
    for recorded_wheel in recorded_wheels:
        for suite, cell in recorded_wheel.required_runs(suites):
            suite_runs.append(SuiteRun(suite, recorded_wheel, cell))
        imported = []
        if IMPORTS in names:
            imported = recorded_wheel.stands_for()
        elif not names:
            imported = recorded_wheel.cells_without_suite(suites)
        suite_runs += [SuiteRun(ONLY_IMPORTS, recorded_wheel, cell) for cell in imported]
    selector = options.selector()
    selected = []
    for suite_run in suite_runs:
        is_left_out = suite_run.build in suite_run.recorded_wheel.unselected_builds
        if selector.matches(suite_run.cell) and not is_left_out:
            selected.append(suite_run)
    if not selected:
        raise NothingToTest("the flags select no wheel")
    return selected


def _emit_unselected_builds(recorded_wheels: Sequence[RecordedWheel], emit: Emit) -> None:
    for wheel in recorded_wheels:
        for reason, count in Counter(wheel.unselected_builds.values()).items():
            builds = f"{count} of {units.count(len(wheel.cells), 'build')}"
            emit(Notice(f"leaving out {builds} of {wheel.path.name}: {reason}"))


def require_suites(names: Sequence[str], configured: Sequence[Suite]) -> None:
    """Raise if --suite names a suite that does not exist."""
    known = list(dict.fromkeys([IMPORTS, *(suite.name for suite in configured)]))
    for name in names:
        if name not in known:
            raise UsageError(kinds.unknown("suite", name, known), f"There are: {', '.join(known)}.")


def _chosen_suites(
    configured: Sequence[Suite], names: Sequence[str], runner: str | None
) -> list[Suite]:
    """Return the named suites, or all of them if none is named, with --runner applied."""
    require_suites(names, configured)
    suites = []
    for suite in configured:
        if not names or suite.name in names:
            suites.append(replace(suite, runner=runner or suite.runner))
    problems = []
    for suite in suites:
        for _, text in suite.problems():
            problems.append(UsageError(f"{text} (--runner)"))
    if problems:
        raise SettingsError(problems)
    return suites


def _runnable_here(suite_runs: Sequence[SuiteRun], emit: Emit) -> list[SuiteRun]:
    """Leave out each run that would install another platform's wheel on this machine."""
    runnable = []
    for suite_run in suite_runs:
        is_for_this_machine = suite_run.cell.platform is Platform.current()
        if is_for_this_machine or not suite_run.suite.runner_kind.is_native:
            runnable.append(suite_run)
    if not runnable:
        raise NothingToTest("no wheel is for this machine")
    left_out = len(suite_runs) - len(runnable)
    if left_out:
        counts = f"{left_out} of {len(suite_runs)} runs"
        emit(Notice(f"leaving out the wheels for other platforms: {counts}"))
    return runnable


def _emit_problems(outcome: SuiteOutcome, emit: Emit) -> None:
    """Report each case that failed, or else a suite that failed as a whole or did not run."""
    record = outcome.record
    title = f"{outcome.suite_run.cell.id}: {outcome.suite_run.title}"
    failures = [(case.name, case.message) for case in record.cases if case.status == "failed"]
    if not failures and record.status == "failed":
        failures = [("", record.message)]
    for name, message in failures:
        heading = f"{title} [{name}]" if name else title
        emit(Failure(f"{heading}: {message}", _failure_details(outcome, name)))
    if record.status == "not-run":
        emit(Notice(f"{title}: not run: {record.message}", warning=True, fix=outcome.fix))


def _failure_details(outcome: SuiteOutcome, case_name: str) -> str:
    """Return the end of the case's log, the fix if one is known, and the log's path."""
    log = outcome.logs.get(case_name)
    lines = tail_of(log).splitlines()[-_LOG_LINES_SHOWN:]
    lines.append(outcome.fix)
    if log:
        lines.append(f"The full log is {shown_path(log)}")
    return "\n".join(line for line in lines if line)
