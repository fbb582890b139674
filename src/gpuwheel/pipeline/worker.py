"""Does a job in a container, with the same functions that do it outside one."""

from pathlib import Path

from gpuwheel.build.container.inside import connect
from gpuwheel.build.matrix import BuildJob, build_cells
from gpuwheel.core.events import Emit
from gpuwheel.pipeline.container import RunSetup
from gpuwheel.pipeline.exec import ExecJob, run_job


def work(folder: Path, show: Emit) -> None:
    """Do the job in `folder`, and send its results to the gpuwheel outside.

    A build sends its events outside too. Those of `exec` go to `show`, here, which keeps them in
    order with what the user's commands print.
    """
    with connect(folder) as outside:
        setup = outside.receive("setup", [RunSetup])
        job: BuildJob | ExecJob = outside.receive("job", [BuildJob, ExecJob])
        with setup.open(outside) as run:
            results = (
                build_cells(run, job) if isinstance(job, BuildJob) else run_job(run, job, show)
            )
            for result in results:
                outside.send(result)
