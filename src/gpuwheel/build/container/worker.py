"""The first process in a container: does the job in the folder that it is given. See inside.py."""

import os
import pickle
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from gpuwheel.build.container.inside import INTERRUPTED, ContainerJob, Ended
from gpuwheel.core.errors import Cancelled, GpuwheelError
from gpuwheel.hosts.image import ImageHost

# These would mix the image's own Python environment into gpuwheel's, and into each cell's.
_DROPPED = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND")
# These choose a toolkit. A cell that has one gets them from gpuwheel, and one that has none must not.
_TOOLKITS = {"CUDA_HOME", "CUDA_PATH", "CUDACXX", "ROCM_HOME", "ROCM_PATH", "HIP_PATH"}


def _stop_with(lock: Path) -> None:
    """The gpuwheel outside holds this while it lives. If its keeper is killed too, nobody else ends the container."""
    with FileLock(lock).acquire(poll_interval=0.5):
        os.kill(os.getpid(), signal.SIGTERM)


def main(folder: Path) -> None:
    job: ContainerJob = pickle.loads((folder / "job").read_bytes())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with, args=(job.run["folder"] / "lock",), daemon=True).start()
    for name in _DROPPED:
        if name not in job.passed:
            os.environ.pop(name, None)
    own = os.environ.keys() - job.passed - job.assigned.keys() - _TOOLKITS
    variables = {name: os.environ[name] for name in own}
    os.environ.update(job.assigned)

    sending = threading.Lock()

    def send(message: object) -> None:
        with sending, (folder / "messages").open("a", encoding="ascii") as messages:
            messages.write(f"{pickle.dumps(message).hex()}\n")

    (empty := folder / "empty").mkdir()
    try:
        with job.reopen(empty, send) as run:
            host = ImageHost(run.machine.host, job.image, variables)
            machine = replace(run.machine, host=host, folder=job.run["folder"])
            for result in job.work(replace(run, machine=machine, project=job.run["project"])):
                send(result)
    except GpuwheelError as error:
        send(Ended(GpuwheelError(error.message, error.fix)))
    else:
        send(Ended())


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (KeyboardInterrupt, Cancelled):
        sys.exit(INTERRUPTED)
