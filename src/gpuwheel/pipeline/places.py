"""Builds the cells of one or more projects in their places: in containers, and on this machine."""

import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gpuwheel.build.container.launch import PreparedContainer
from gpuwheel.build.container.places import Container
from gpuwheel.build.matrix import BuildJob, build_jobs
from gpuwheel.build.parts import CompiledPart
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, CellOutcome, Failed
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.pipeline.container import RunSetup, run_in_container
from gpuwheel.pipeline.project_build import ProjectBuild


def build_everywhere(started: Sequence[tuple[ProjectBuild, Run]]) -> None:
    """Build each cell that has no outcome yet, and give its outcome to its project's build.

    One place works at a time, since each counts on all the memory. On this machine, the cells of
    all projects run side by side.
    """
    jobs = []
    for build, run in started:
        for container, cells in build.places.items():
            if container is not None:
                _build_in_containers(build, run, container, build.unsettled(cells))
        jobs.append((run, replace(build.job, cells=build.unsettled(build.places.get(None, [])))))
    with closing(build_jobs(jobs)) as outcomes:
        for index, outcome in outcomes:
            build, _ = started[index]
            build.add(outcome)


def _build_in_containers(
    build: ProjectBuild, run: Run, container: Container, cells: Sequence[Cell]
) -> None:
    # With --locked, the records may pin different digests of one image tag.
    by_image = defaultdict(list)
    for cell in cells:
        by_image[tuple(build.job.locks_of(cell).get("image", ()))].append(cell)
    for locked_image, group in by_image.items():
        setup = RunSetup.of(run, build.request, build.compiling, group)
        job = replace(build.job, cells=group)
        with closing(_build_in_container(run, setup, container, locked_image, job)) as outcomes:
            for outcome in outcomes:
                build.add(outcome)


def _build_in_container(
    run: Run, setup: RunSetup, container: Container, locked_image: Sequence[str], job: BuildJob
) -> Generator[CellOutcome | CompiledPart, None, None]:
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
            {wheelhouse.folder, *_folders_of_needed_wheels(run)},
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


def _folders_of_needed_wheels(run: Run) -> set[Path]:
    folders: set[Path] = set()
    for wheels in run.needed_wheels.values():
        folders.update(wheel.parent for wheel in wheels)
    return folders
