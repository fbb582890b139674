"""One project's part in a build: its cells, and what follows them and reports on them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.build.container.places import place_cells, written_folders
from gpuwheel.build.machine import Machine
from gpuwheel.build.matrix import BuildJob
from gpuwheel.build.parts import CompiledPart
from gpuwheel.build.run import Run, buildable
from gpuwheel.build.wheelhouse import CellOutcome, Wheelhouse
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import OutOfTime, UsageError
from gpuwheel.core.events import CellEnded, Emit, Notice
from gpuwheel.core.files import require_writable, shown_path
from gpuwheel.ledger.builds import BuildRecord
from gpuwheel.matrix.plan import whole_matrix
from gpuwheel.matrix.shards import Shard, sdist_maker
from gpuwheel.pipeline.build_report import BuildReport, Outcomes
from gpuwheel.pipeline.combine import combine_built
from gpuwheel.pipeline.missing import check_pypi_cells, require_work
from gpuwheel.pipeline.options import WHEELHOUSE, CompileOptions, parsed
from gpuwheel.pipeline.part_report import COMPILED, PartReport
from gpuwheel.pipeline.progress.memory import BuildMemory
from gpuwheel.pipeline.progress.watch import ProgressWatch
from gpuwheel.pipeline.request import Request
from gpuwheel.pipeline.running import prepare_run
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


class ProjectBuild:
    """Checks that a request can be built, takes its cells' outcomes, and gives its report."""

    def __init__(
        self,
        request: Request,
        compiling: CompileOptions,
        options: BuildOptions,
        records: Mapping[str, BuildRecord],
        emit: Emit,
        started: float,
    ) -> None:
        """`records` are those of --locked, by cell id. `started` is when the command started."""
        _require_wheels(request.settings)
        require_work(request.plan)
        require_writable(options.out, "Choose another folder for the wheels with --out.")
        check_pypi_cells(request, emit)
        self.request = request
        self.compiling = compiling
        self.cells = buildable(request.plan.cells, emit)
        self.places = place_cells(self.cells, request.settings, request.base)
        self.job = BuildJob(
            cells=self.cells,
            wheelhouse=Wheelhouse(options.out, package=request.package_name),
            locks={cell_id: record.tools for cell_id, record in records.items()},
            sdist_maker=sdist_maker(self.cells, request.settings),
            keep_failed=options.keep,
            part=read_part(options, compiling),
        )
        self._options = options
        self._records = records
        self._emit = emit
        self._progress = ProgressWatch(self.cells, self.job.wheelhouse, emit)
        self._timings = TimingLog(
            self._progress,
            started,
            keeps_steps=options.timings,
            reuse_saves=not compiling.verify_cache,
        )
        self._steps = StepLog(self._timings, explain=compiling.explain)
        self.outcomes = Outcomes(self.cells, self._steps)
        self._compiled: list[CompiledPart] = []

    @contextmanager
    def running(self, machine: Machine, out: Path) -> Iterator[Run]:
        """Prepare the project, and report its progress. `out` is no part of its source."""
        without = {out, *written_folders(self.places)}
        run = prepare_run(self.request, replace(machine, emit=self._steps), without)
        with self._progress.reporting(BuildMemory.of(run, self.request.origin)):
            yield run

    def unsettled(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return those of `cells` that have no outcome yet."""
        return [cell for cell in cells if not self.outcomes.has(cell)]

    def add(self, outcome: CellOutcome | CompiledPart) -> None:
        """Note what became of a cell, and announce it."""
        if isinstance(outcome, CompiledPart):
            self._compiled.append(outcome)
            explanation = self._steps.explanation(outcome.cell.id)
            self._steps(CellEnded(outcome.cell.id, COMPILED, outcome.log, explanation))
        else:
            self.outcomes.add(outcome)

    def report(self, stopped_by: OutOfTime | KeyboardInterrupt | None) -> BuildReport:
        """Return the report, once no cell is running any more."""
        report = self.outcomes.report(
            self.request, self.compiling, self._records, stopped_by, self._timings.finish()
        )
        if self.job.part:
            report = PartReport.of(report, self.job.part, self._compiled)
        elif self.request.settings.combine and not stopped_by:
            report = self._with_combined_wheels(report)
        if self._options.timings:
            report = self._with_timings_page(report)
        return report

    def _with_combined_wheels(self, report: BuildReport) -> BuildReport:
        request = self.request
        matrix = request.plan.cells
        if not request.is_recorded:
            matrix = whole_matrix(request.settings, request.project)
        files = {built.wheel: built.sha256 for built in report.built}
        return replace(report, combining=combine_built(files, matrix, request.settings, self._emit))

    def _with_timings_page(self, report: BuildReport) -> BuildReport:
        """Write the page of --timings. If that fails, the wheels are still good."""
        page = self.job.wheelhouse.logs / "timings.html"
        title = self.request.project.name or Path(self.request.origin).name
        try:
            write_page(page, title, report.timings, report.results)
        except OSError as error:
            self._emit(Notice(f"cannot write {shown_path(page)}: {error.strerror}", warning=True))
            return report
        return replace(report, timings_page=page)


def read_part(options: BuildOptions, compiling: CompileOptions) -> Shard | None:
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
