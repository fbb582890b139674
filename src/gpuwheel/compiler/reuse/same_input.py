"""Reuses a step that has already run with the same compiler, flags and input files."""

from collections.abc import Callable

from gpuwheel.compiler.graph.steps import StepResult
from gpuwheel.compiler.graph.unit import StepRequest
from gpuwheel.compiler.reuse.protocol import Way

SAME_INPUT = "same input"


class SameInput(Way):
    """Looks a step up by its key. Equal input proves equal output, so every level allows this."""

    levels = ("exact", "python", "torch")

    def find(self, request: StepRequest, proceed: Callable[[], StepResult]) -> StepResult:
        runner, key = request.unit.runner, request.step.key
        with runner.one_at_a_time(key):
            entry = runner.recall(key)
            if entry:
                return StepResult(entry, SAME_INPUT)
            return proceed()
