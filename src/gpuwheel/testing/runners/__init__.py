"""The places where a suite can run. `open_runner` takes a request and gives a started `Runner`.

Start reading at `base.Runner`. To add a runner, write its module here, and name it in
`RUNNER_CLASSES` and in gpuwheel.settings.runners.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import last_line
from gpuwheel.testing.errors import NotRun
from gpuwheel.testing.runners.base import Runner, RunnerRequest
from gpuwheel.testing.runners.container import ContainerRunner
from gpuwheel.testing.runners.local import LocalRunner
from gpuwheel.testing.runners.modal import ModalRunner
from gpuwheel.testing.runners.ssh import SshRunner

RUNNER_CLASSES: dict[str, type[Runner]] = {
    "local": LocalRunner,
    "container": ContainerRunner,
    "ssh": SshRunner,
    "modal": ModalRunner,
}


@contextmanager
def open_runner(request: RunnerRequest) -> Iterator[Runner]:
    """Start the suite's runner for the length of the block. Raise NotRun if it cannot start."""
    with ExitStack() as stack:
        try:
            runner = RUNNER_CLASSES[request.suite.runner].start(request, stack)
        except CommandError as error:
            raise NotRun(f"{error.message}: {last_line(error.output)}") from None
        except GpuwheelError as error:
            raise NotRun(error.message, error.fix) from None
        stack.callback(runner.close)
        yield runner
