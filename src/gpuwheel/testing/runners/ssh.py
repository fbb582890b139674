"""Runs suites on a machine that ssh reaches."""

from contextlib import ExitStack
from typing import Self

from gpuwheel.core.host import Command
from gpuwheel.hosts.local import after_kill
from gpuwheel.hosts.ssh import SshHost
from gpuwheel.testing.runners.base import RunnerRequest
from gpuwheel.testing.runners.remote import RemoteRunner


class SshRunner(RemoteRunner):
    """The suite's `host`. It outlives the run, so the run's folder has to be removed."""

    @classmethod
    def start(cls, request: RunnerRequest, stack: ExitStack) -> Self:
        destination = str(request.suite.host)
        options = request.suite.runner_options
        host = SshHost(destination, options)
        stack.enter_context(after_kill(host.stop_command()))
        runner = cls.prepare(host)
        # By then `host` has been cancelled and runs nothing more, so this needs another.
        removal = Command(["rm", "-rf", str(runner.folder)])
        stack.callback(SshHost(destination, options).run, removal)
        return runner
