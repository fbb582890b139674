"""Lists the ways of reusing, and compiles a file through them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuwheel.compiler.graph.steps import StepResult, WrongReuse
from gpuwheel.compiler.graph.unit import CompiledUnit, StepRequest, Unit, UnitTexts
from gpuwheel.compiler.reuse.protocol import Way
from gpuwheel.compiler.reuse.same_device_code import SameDeviceCode
from gpuwheel.compiler.reuse.same_input import SameInput
from gpuwheel.compiler.reuse.same_own_text import SameOwnText
from gpuwheel.compiler.reuse.trimmed_headers import TrimmedHeaders
from gpuwheel.compiler.reuse.without_python import WithoutPython

# The ways are tried in this order. Of those that find results, the strongest proof comes first.
WAYS: Sequence[Way] = (
    WithoutPython(),
    TrimmedHeaders(),
    SameInput(),
    SameOwnText(),
    SameDeviceCode(),
)


def compile_unit(unit: Unit) -> CompiledUnit:
    """Compile `unit` with every way that the cell's `reuse` level allows."""
    ways = [way for way in WAYS if unit.compilers.reuse in way.levels]
    find_result = partial(_find_and_verify, ways)

    def compile_from(position: int, texts: UnitTexts) -> CompiledUnit:
        if position == len(ways):
            return unit.compile(texts, find_result)
        return ways[position].compile(unit, texts, partial(compile_from, position + 1))

    return compile_from(0, unit.real_texts)


def _find_and_verify(ways: Sequence[Way], request: StepRequest) -> StepResult:
    result = _find(ways, request)
    if result.reused_by and request.unit.runner.mode == "verify":
        _verify(request, result)
    return result


def _find(ways: Sequence[Way], request: StepRequest) -> StepResult:
    """Ask each way in turn for the step's result, and run the step if none has it."""
    if not ways:
        return _run_and_store(request)
    first, *later = ways
    return first.find(request, partial(_find, later, request))


def _run_and_store(request: StepRequest) -> StepResult:
    runner = request.unit.runner
    entry = runner.execute(request.step)
    runner.store.put(request.step.key, entry)
    return StepResult(entry)


def _verify(request: StepRequest, reused: StepResult) -> None:
    """Run a reused step again, and raise WrongReuse if it writes other files.

    The new result is stored, which also repairs the store.
    """
    identity = request.step.identity
    fresh = _run_and_store(request).entry
    for name, blob in reused.entry.files.items():
        if blob != fresh.files[name]:
            problem = (
                f"{identity.name} was reused ({reused.reused_by}), "
                f"but compiles to another {Path(name).suffix} file"
            )
            raise WrongReuse(identity.source, problem)
