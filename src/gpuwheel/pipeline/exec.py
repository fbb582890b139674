"""`gpuwheel exec`: runs a command, or the project's named tasks, with each cell's toolchain."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.container.launch import PreparedContainer
from gpuwheel.build.container.places import Container, place_cells, written_folders
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.run import Run, buildable
from gpuwheel.build.shell import ExecResult, run_in_cell, run_in_kept_tree
from gpuwheel.build.tasks import run_task
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.core.events import CellEnded, Emit, Failure, Notice
from gpuwheel.pipeline.container import RunSetup, run_in_container
from gpuwheel.pipeline.failures import emit_error
from gpuwheel.pipeline.fleet.members import open_members
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions, listed
from gpuwheel.pipeline.request import BUILDING, Request, open_request, require_cells
from gpuwheel.pipeline.running import start_run
from gpuwheel.pipeline.steps import StepCounts, StepLog
from gpuwheel.settings.kinds import unknown
from gpuwheel.settings.tasks import Task


@dataclass(frozen=True)
class ExecOptions:
    """What `exec` runs, and where."""

    command: tuple[str, ...] = ()
    task: tuple[str, ...] = ()
    in_place: bool = False
    kept: Path | None = None
    only_stderr: bool = False  # The commands' output must stay off stdout, as with --json.


@dataclass(frozen=True)
class CellTask:
    """One thing to run in one cell."""

    cell: Cell
    task: str | None  # The name of a task, or None for the user's command.


@dataclass(frozen=True)
class ExecJob:
    """What to run in one place: on this machine, or in one container."""

    items: Sequence[CellTask]
    options: ExecOptions
    explain: bool
    origin: str  # It names the folders that last from one `exec` to the next.
    in_place: Path | None  # The user's own folder, with --in-place.


@dataclass(frozen=True)
class ExecOutcome:
    """How a CellTask ended. The last three fields are None if it could not be started."""

    item: CellTask
    status: int | None = None
    folder: Path | None = None
    steps: StepCounts | None = None


@dataclass(frozen=True)
class ExecReport:
    """The result of `exec`."""

    outcomes: Sequence[ExecOutcome]

    @property
    def exit_status(self) -> int:
        """The status with which `exec` ends."""
        return 0 if all(outcome.status == 0 for outcome in self.outcomes) else 1


def execute(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    options: ExecOptions,
    emit: Emit,
) -> ExecReport:
    """Run the command or the tasks in each cell, one after another."""
    with _open(project, cells, _kept_cell(cells, options), emit) as request:
        items = _plan_items(request, options, emit)
        places = place_cells(_cells_of(items), request.settings, request.base)
        in_place = request.users_folder if options.in_place else None
        outcomes: list[ExecOutcome] = []
        with start_run(request, compiling, emit, written_folders(places)) as run:
            for container, group in places.items():
                own_items = [item for item in items if item.cell in group]
                job = ExecJob(own_items, options, compiling.explain, request.origin, in_place)
                if container:
                    setup = RunSetup.of(run, request, compiling, group)
                    outcomes += _run_job_in_container(run, setup, container, job)
                else:
                    outcomes += run_job(run, job, emit)
    return ExecReport(outcomes)


@contextmanager
def _open(
    project: ProjectOptions, cells: CellOptions, kept: Sequence[Cell], emit: Emit
) -> Iterator[Request]:
    """Open the project, or the one package of a fleet that SOURCE or --only names."""
    fleet = find_fleet(project, cells, emit)
    if fleet is None:
        with open_request(project, cells, emit, recorded=kept) as request:
            yield request
        return
    recorded = {package.name: kept for package in fleet.packages}
    with open_members(fleet, cells, emit, BUILDING, recorded) as members:
        first, *others = members.selected
        if others:
            message = "`exec` works on one package, and the settings have several"
            raise UsageError(message, f"Choose one, as with --only {first.name}.")
        yield members.request(first)


def _kept_cell(cells: CellOptions, options: ExecOptions) -> list[Cell]:
    """Return the cell of --kept, which takes the place of the matrix, or else no cell."""
    if not options.kept:
        return []
    if options.task or options.in_place:
        raise UsageError("--kept chooses where to run, so it cannot go with --task or --in-place")
    kept = KeptTree.read(options.kept)
    if cells.match is not None:  # --match plans its one cell itself.
        return []
    return [kept.cell]


def _plan_items(request: Request, options: ExecOptions, emit: Emit) -> list[CellTask]:
    tasks = _chosen_tasks(request.settings.tasks, options)
    require_cells(request.plan)
    if options.in_place and (tasks or request.patches or not request.users_folder):
        message = "--in-place needs a command, and a source that is a folder, with no `patches`"
        raise UsageError(message)
    cells = buildable(request.plan.cells, emit)
    if not tasks:
        return [CellTask(cell, None) for cell in cells]
    items = []
    for cell in cells:
        items += [CellTask(cell, task.name) for task in tasks if task.select.matches(cell)]
    if not items:
        names = ", ".join(task.name for task in tasks)
        raise UsageError(f"there is nothing to run: {names} selects no cell")
    return items


def _chosen_tasks(configured: Sequence[Task], options: ExecOptions) -> list[Task]:
    """Return the tasks to run. A command that is only a task's name means that task."""
    known = {task.name: task for task in configured}
    names, command = listed(options.task), options.command
    have = f"The tasks are {', '.join(known)}." if known else "The settings have no [[tasks]]."
    if names and command:
        raise UsageError("--task takes the place of a command, so give only one of them")
    if not (names or command):
        fix = "Put it after two hyphens: gpuwheel exec -- nvcc --version"
        if known:
            fix += f"\nOr name a task with --task. {have}"
        raise UsageError("there is no command to run", fix)
    if len(command) == 1 and command[0] in known:
        names = [command[0]]
    for name in names:
        if name not in known:
            raise UsageError(unknown("task", name, known), have)
    return [known[name] for name in dict.fromkeys(names)]


def _cells_of(items: Sequence[CellTask]) -> list[Cell]:
    return list(dict.fromkeys(item.cell for item in items))


def _run_job_in_container(
    run: Run, setup: RunSetup, container: Container, job: ExecJob
) -> list[ExecOutcome]:
    """Return an outcome for each item, also for those that a failed container never reached."""
    terminal = ["--interactive"]
    # A terminal would merge stderr into stdout, which has to stay clear for JSON or a pipe.
    if all(map(os.isatty, (0, 1, 2))) and not job.options.only_stderr:
        terminal.append("--tty")
    folders = [job.in_place] if job.in_place else []
    # What one image has built does not suit another, so each has its own lasting folders.
    job = replace(job, origin=f"{job.origin} {container.image}")
    outcomes: list[ExecOutcome] = []
    try:
        prepared = PreparedContainer.prepare(run, container, _cells_of(job.items))
        results = run_in_container(prepared, setup, job, [ExecOutcome], folders, terminal)
        with closing(results):
            outcomes.extend(results)
    except GpuwheelError as error:
        emit_error(error, run.machine.emit)
    return outcomes + [ExecOutcome(item) for item in job.items[len(outcomes) :]]


def run_job(run: Run, job: ExecJob, emit: Emit) -> Iterator[ExecOutcome]:
    """Run each item where this process runs, and yield its outcome."""
    for item in job.items:
        steps = StepLog(emit, explain=job.explain)
        try:
            result = _run_item(replace(run, machine=replace(run.machine, emit=steps)), job, item)
        except GpuwheelError as error:
            emit_error(error, emit)
            yield ExecOutcome(item)
            continue
        cell_id = item.cell.id
        emit(CellEnded(cell_id, result="", explanation=steps.explanation(cell_id)))
        if result.status:
            emit(Failure(f"{cell_id}: {result.failed_command} ended with status {result.status}"))
        elif item.task is not None:
            emit(Notice(f"{item.task} passed; its prefix is {result.folder}", cell_id))
        yield ExecOutcome(item, result.status, result.folder, StepCounts.of(result.tally))


def _run_item(run: Run, job: ExecJob, item: CellTask) -> ExecResult:
    command, quiet = job.options.command, job.options.only_stderr
    if item.task is not None:
        tasks = {task.name: task for task in run.project.settings.tasks}
        return run_task(run, item.cell, tasks[item.task], job.origin, quiet=quiet)
    if job.options.kept:
        return run_in_kept_tree(run, KeptTree.read(job.options.kept), command, quiet=quiet)
    return run_in_cell(run, item.cell, command, job.origin, job.in_place, quiet=quiet)
