"""Runs suites in a sandbox on Modal."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from gpuwheel.core.errors import UsageError
from gpuwheel.core.image import Copy, Image
from gpuwheel.hosts.local import after_kill
from gpuwheel.hosts.modal import ModalHost
from gpuwheel.settings.suites import Suite
from gpuwheel.testing.runners.base import RunnerRequest
from gpuwheel.testing.runners.remote import RemoteRunner


class ModalRunner(RemoteRunner):
    """One sandbox, with a GPU and memory for each case that runs at the same time."""

    has_image = True
    chooses_gpu_type = True

    @classmethod
    def image_for(
        cls, suite: Suite, values: Mapping[str, str], project: Callable[[], Path]
    ) -> Image:
        """Return the image with its steps. The project is only fetched if a step copies from it."""
        image = super().image_for(suite, values, project)
        steps: list[str | Copy] = []
        for step in suite.image_steps:
            if step.run and not step.copy:
                steps.append(step.run.render_shell(values))
                continue
            source = project() / step.copy
            if not source.exists():
                raise UsageError(f"the project has no {step.copy}{step.where('copy')}")
            steps.append(Copy(source, step.to))
        python = str(suite.image_python) if suite.image_python else None
        return replace(image, python=python, steps=tuple(steps))

    @classmethod
    def start(cls, request: RunnerRequest, stack: ExitStack) -> Self:
        suite = request.suite
        host = ModalHost()
        stack.callback(host.cancel)
        parallel_cases = min(suite.max_parallel or 1, len(suite.cases))
        memory = suite.memory * parallel_cases if suite.memory else None
        host.start(request.image, _gpu_request(suite, parallel_cases), request.seconds, memory)
        stack.enter_context(after_kill(host.stop_command()))
        return cls.prepare(host)


def _gpu_request(suite: Suite, count: int) -> str | None:
    """Return the GPUs as Modal names them, such as "L4:2"."""
    if not suite.gpu:
        return None
    gpu_type = suite.gpu_type or "any"
    if count > 1:
        return f"{gpu_type}:{count}"
    return gpu_type
