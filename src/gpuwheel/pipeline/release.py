"""`gpuwheel release`: builds, tests and publishes, and stops at the first stage that fails."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpuwheel.core.events import Emit, Notice
from gpuwheel.ledger.recorded_wheel import open_built_wheels, with_latest_runs
from gpuwheel.pipeline.build import build_wheels
from gpuwheel.pipeline.build_report import BuildReport
from gpuwheel.pipeline.missing import with_index
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions
from gpuwheel.pipeline.project_build import BuildOptions
from gpuwheel.pipeline.publish import PublishOptions, PublishReport, publish_wheels, require_access
from gpuwheel.pipeline.request import open_request
from gpuwheel.pipeline.test import TestOptions, TestReport, run_tests

StageReport = BuildReport | TestReport | PublishReport


@dataclass(frozen=True)
class ReleaseOptions:
    """The options of each stage of a release."""

    compiling: CompileOptions
    building: BuildOptions
    testing: TestOptions
    publishing: PublishOptions


@dataclass(frozen=True)
class ReleaseReport:
    """The report of each stage, or None for a stage that was not reached."""

    build: BuildReport
    test: TestReport | None = None
    publish: PublishReport | None = None

    @property
    def exit_status(self) -> int:
        """The status of the last stage that ran."""
        return (self.publish or self.test or self.build).exit_status


def release(
    project: ProjectOptions,
    cells: CellOptions,
    options: ReleaseOptions,
    emit: Emit,
    stage_ended: Callable[[StageReport], None],
) -> ReleaseReport:
    """Build, test and publish. `stage_ended` gets each report before the next stage starts."""
    started = time.time()
    publishing = replace(options.publishing, missing=options.building.missing)
    with open_request(project, cells, emit) as configured:
        request = with_index(configured, publishing.index)
        require_access(request, publishing)  # A missing token is found before hours of building.

        built = build_wheels(request, options.compiling, options.building, {}, emit, started)
        stage_ended(built)
        if built.exit_status:
            return ReleaseReport(built)

        wheels = open_built_wheels(built.files, request.settings)
        tested = run_tests(request, wheels, options.testing, emit)
        stage_ended(tested)
        if tested.exit_status and "tests" not in publishing.skip_gate:
            emit(Notice("Nothing was published."))
            return ReleaseReport(built, tested)

        published = publish_wheels(request, with_latest_runs(wheels), publishing, emit, built.files)
        stage_ended(published)
        return ReleaseReport(built, tested, published)
