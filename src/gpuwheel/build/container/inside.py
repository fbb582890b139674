"""The side of a container's connection that the gpuwheel inside it holds. See launch.py."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from gpuwheel.build.container import messages
from gpuwheel.build.container.messages import Ended, Greeting
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Host
from gpuwheel.hosts.image import ImageHost

_Input = TypeVar("_Input")

# These would mix the image's own Python environment into gpuwheel's, and into each cell's.
_DROPPED = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND")
# These choose a toolkit. A cell that has one gets them from gpuwheel, and any other must not.
_TOOLKITS = {"CUDA_HOME", "CUDA_PATH", "CUDACXX", "ROCM_HOME", "ROCM_PATH", "HIP_PATH"}


class Outside:
    """The gpuwheel outside the container, as the one inside sees it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sending = threading.Lock()
        self._greeting = self.receive("greeting", [Greeting])
        self._image_variables: dict[str, str] = {}

    @property
    def run_folder(self) -> Path:
        """The folder of the run outside."""
        return self._greeting.run_folder

    def receive(self, name: str, expected: Iterable[type[_Input]]) -> _Input:
        """Return the input of this name."""
        text = messages.input_file(self._folder, name).read_text(encoding="ascii")
        return messages.decode(text, expected)

    def send(self, message: object) -> None:
        """Send an event or a result. Any thread may call this."""
        path = self._folder / messages.OUTPUT_FILE
        with self._sending, path.open("a", encoding="ascii") as file:
            file.write(f"{messages.encode(message)}\n")

    def adopt_variables(self) -> None:
        """Note which variables are the image's own, and set those that come from outside."""
        passed, assigned = self._greeting.passed, self._greeting.assigned
        for name in _DROPPED:
            if name not in passed:
                os.environ.pop(name, None)
        own = os.environ.keys() - passed - assigned.keys() - _TOOLKITS
        self._image_variables = {name: os.environ[name] for name in own}
        os.environ.update(assigned)

    def image_host(self, host: Host) -> Host:
        """Return a host like `host` that gives every command the image's own variables."""
        return ImageHost(host, self._greeting.image, self._image_variables)


@contextmanager
def connect(folder: Path) -> Iterator[Outside]:
    """Set up this process for a job, and afterwards tell the outside how the job ended."""
    outside = Outside(folder)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lock = outside.run_folder / "lock"
    threading.Thread(target=_stop_when_released, args=(lock,), daemon=True).start()
    outside.adopt_variables()
    try:
        yield outside
    except GpuwheelError as error:
        outside.send(Ended(error.message, error.fix))
    else:
        outside.send(Ended())


def _stop_when_released(lock: Path) -> None:
    """End this process once the gpuwheel outside, which holds `lock` while it lives, is gone.

    If its keeper is killed too, nobody else ends the container.
    """
    with FileLock(lock).acquire(poll_interval=0.5):
        os.kill(os.getpid(), signal.SIGTERM)
