"""`gpuwheel build`: builds each cell's wheel, on this machine or in a container."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.container.launch import PreparedContainer
from gpuwheel.build.container.places import Container, Places, place_cells, written_folders
from gpuwheel.build.matrix import BuildJob, build_cells
from gpuwheel.build.parts import CompiledPart
from gpuwheel.build.run import Run, buildable
from gpuwheel.build.wheelhouse import Built, CellOutcome, Failed, Wheelhouse
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import GpuwheelError, OutOfTime, UsageError
from gpuwheel.core.events import BuildEnded, BuildStarted, CellEnded, Emit, Notice
from gpuwheel.core.files import require_writable, shown_path
from gpuwheel.ledger.builds import BuildRecord, newest_records
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.pipeline.build_report import BuildReport, Outcomes
from gpuwheel.pipeline.container import RunSetup, run_in_container
from gpuwheel.pipeline.missing import (
    check_pypi_cells,
    only_missing,
    require_missing_for_index,
    require_work,
)
from gpuwheel.pipeline.options import (
    WHEELHOUSE,
    CellOptions,
    CompileOptions,
    ProjectOptions,
    parsed,
)
from gpuwheel.pipeline.part_report import COMPILED, PartReport
from gpuwheel.pipeline.progress.memory import BuildMemory
from gpuwheel.pipeline.progress.watch import ProgressWatch
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.pipeline.running import start_run
from gpuwheel.pipeline.steps import StepLog
from gpuwheel.pipeline.timings.log import TimingLog
from gpuwheel.pipeline.timings.page import write_page
from gpuwheel.settings.model import Settings


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `gpuwheel build`. `gpuwheel release` shares all but `index` and `locked`."""

    out: Path = WHEELHOUSE
    keep: bool = False
    missing: bool = False
    timings: bool = False
    index: str | None = None
    locked: tuple[Path, ...] = ()
    part: str | None = None


def build(
    project: ProjectOptions,
    cells: CellOptions,
    compiling: CompileOptions,
    options: BuildOptions,
    emit: Emit,
) -> BuildReport:
    """Read the project, plan its cells, and build those that are for this machine."""
    started = time.time()
    if options.locked and cells.match is not None:
        raise UsageError("--locked and --match each choose the tools, so give only one of them")
    records = newest_records(options.locked)
    recorded = [Cell.from_json(record.cell) for record in records.values()]
    with open_request(project, cells, emit, recorded=recorded) as request:
        require_missing_for_index(options.index, missing=options.missing)
        return build_wheels(request, compiling, options, records, emit, started)


def build_wheels(
    request: Request,
    compiling: CompileOptions,
    options: BuildOptions,
    records: Mapping[str, BuildRecord],
    emit: Emit,
    started: float,
) -> BuildReport:
    """Build the request's cells.

    `records` are those of --locked, by cell id, and `started` is when the command started.
    """
    part = _part(options, compiling)
    if options.missing:
        request = only_missing(request, options.index, compiling.cache_dir, options.out)
    _require_wheels(request.settings)
    require_work(request.plan)
    require_writable(options.out, "Choose another folder for the wheels with --out.")
    check_pypi_cells(request, emit)
    cells = buildable(request.plan.cells, emit)
    places = place_cells(cells, request.settings, request.base)
    job = _job(places, request.settings, options, records, part)

    progress = ProgressWatch(cells, job.wheelhouse, emit)
    timings = TimingLog(
        progress, started, keeps_steps=options.timings, reuse_saves=not compiling.verify_cache
    )
    steps = StepLog(timings, explain=compiling.explain)
    outcomes = Outcomes(cells, steps)
    compiled: list[CompiledPart] = []
    stopped_by: OutOfTime | KeyboardInterrupt | None = None
    try:
        emit(BuildStarted(len(cells)))
        with (
            start_run(request, compiling, steps, {options.out, *written_folders(places)}) as run,
            progress.reporting(BuildMemory.of(run, request.origin)),
            closing(_build_everywhere(run, request, compiling, places, job)) as building,
        ):
            for outcome in building:
                if isinstance(outcome, CompiledPart):
                    compiled.append(outcome)
                    explanation = steps.explanation(outcome.cell.id)
                    steps(CellEnded(outcome.cell.id, COMPILED, outcome.log, explanation))
                else:
                    outcomes.add(outcome)
    except (OutOfTime, KeyboardInterrupt) as error:
        stopped_by = error
    finally:
        emit(BuildEnded())
    report = outcomes.report(request, compiling, records, stopped_by, timings.finish())
    if part:
        report = PartReport.of(report, part, compiled)
    if options.timings:
        report = _with_timings_page(report, request, job.wheelhouse, emit)
    return report


def _with_timings_page(
    report: BuildReport, request: Request, wheelhouse: Wheelhouse, emit: Emit
) -> BuildReport:
    """Write the page of --timings. If that fails, the wheels are still good."""
    page = wheelhouse.folder / "logs" / "timings.html"
    title = request.project.name or Path(request.origin).name
    try:
        write_page(page, title, report.timings, report.results)
    except OSError as error:
        emit(Notice(f"cannot write {shown_path(page)}: {error.strerror}", warning=True))
        return report
    return replace(report, timings_page=page)


def _part(options: BuildOptions, compiling: CompileOptions) -> Shard | None:
    """Return the value of --part, and raise if its work could not be used."""
    if options.part is None:
        return None
    part = parsed("--part", Shard.parse, options.part)
    if compiling.no_cache:
        raise UsageError("--part only fills the cache, so it cannot be given with --no-cache")
    if Platform.current() is Platform.WIN_AMD64:
        raise UsageError("--part only fills the cache, and nothing is cached on Windows")
    return part


def _require_wheels(settings: Settings) -> None:
    if not settings.build_wheels:
        where = settings.where("build_wheels")
        message = f"the settings say that this project has no wheels{where}"
        raise UsageError(message, "Run its tasks with `gpuwheel exec --task NAME`.")


def _job(
    places: Places,
    settings: Settings,
    options: BuildOptions,
    records: Mapping[str, BuildRecord],
    part: Shard | None,
) -> BuildJob:
    """Return the job for all cells, wherever they are built."""
    cells: list[Cell] = []
    for group in places.values():
        cells += group
    return BuildJob(
        cells=cells,
        wheelhouse=Wheelhouse(options.out),
        locks={cell_id: record.tools for cell_id, record in records.items()},
        sdist_maker=sdist_maker(cells, settings),
        keep_failed=options.keep,
        part=part,
    )


def _build_everywhere(
    run: Run, request: Request, compiling: CompileOptions, places: Places, job: BuildJob
) -> Generator[CellOutcome | CompiledPart, None, None]:
    """Yield each cell's outcome as it is reached.

    One place works at a time, since each counts on all the memory.
    """
    for container, cells in places.items():
        if container is None:
            yield from build_cells(run, replace(job, cells=cells))
            continue
        # With --locked, the records may pin different digests of one image tag.
        by_image = defaultdict(list)
        for cell in cells:
            by_image[tuple(job.locks_of(cell).get("image", ()))].append(cell)
        for locked_image, group in by_image.items():
            setup = RunSetup.of(run, request, compiling, group)
            own_job = replace(job, cells=group)
            yield from _build_in_container(run, setup, container, locked_image, own_job)


def _build_in_container(
    run: Run, setup: RunSetup, container: Container, locked_image: Sequence[str], job: BuildJob
) -> Iterator[CellOutcome | CompiledPart]:
    """Yield each cell's outcome. If the container fails, so do the cells that it has not ended."""
    wheelhouse, waiting, started = job.wheelhouse, list(job.cells), time.monotonic()
    try:
        for cell in job.cells:
            wheelhouse.start_log(cell)
        prepared = PreparedContainer.prepare(run, container, job.cells, locked_image)
        locks = {cell.id: {**job.locks_of(cell), "image": prepared.pins} for cell in job.cells}
        results: Generator[CellOutcome | CompiledPart, None, None] = run_in_container(
            prepared,
            setup,
            replace(job, locks=locks),
            [Built, Failed, CompiledPart],
            [wheelhouse.folder],
        )
        with closing(results):
            for outcome in results:
                ended = [outcome.cell]
                if isinstance(outcome, Built):
                    ended += outcome.serves
                    wheelhouse.remember(outcome)
                waiting = [cell for cell in waiting if cell not in ended]
                yield outcome
    except (GpuwheelError, OSError) as error:
        for cell in waiting:
            yield wheelhouse.failure(cell, error, time.monotonic() - started)
    except Exception as error:
        for cell in waiting:
            yield wheelhouse.crash(cell, error, time.monotonic() - started)
