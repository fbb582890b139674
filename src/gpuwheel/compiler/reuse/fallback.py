"""Compiles a file with substitute headers, and falls back to the real ones if that fails."""

import re
from collections.abc import Callable
from pathlib import Path

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.steps import StepFailed, key_of
from gpuwheel.compiler.graph.unit import CompiledUnit, Unit, UnitTexts
from gpuwheel.compiler.preprocess.own_text import is_torch_header
from gpuwheel.compiler.reuse.protocol import CompileTexts
from gpuwheel.core.torch_removed import removed_api_in

_INSTANTIATION = re.compile(r"required from|instantiation of")


def preprocess_with_stand_ins(unit: Unit, texts: UnitTexts, *folders: Path) -> UnitTexts | None:
    """Preprocess as for `texts`, but search `folders` first. Return None if that is an error.

    The stand-ins that an earlier way has chosen stay on the include path.
    """
    try:
        return unit.preprocess((*folders, *texts.stand_in_folders))
    except StepFailed as failure:
        if failure.is_machine_fault:
            raise
        return None


def compile_with_fallback(
    unit: Unit,
    proceed: CompileTexts,
    *,
    substitute: UnitTexts,
    original: UnitTexts,
    failure_name: str,
    verify: Callable[[CompiledUnit], None],
) -> CompiledUnit:
    """Compile `substitute`, or `original` if the substitute does not compile.

    An error in the code is remembered under `failure_name`, so that later builds go straight to
    the original. Under `--verify-cache`, `verify` is given what the substitute compiled to, and
    raises WrongReuse if the original means something else.
    """
    runner = unit.runner
    failure_key = _failure_key(unit, substitute, failure_name)
    if runner.recall(failure_key):
        return proceed(original)
    try:
        compiled = proceed(substitute)
    except StepFailed as failure:
        if failure.is_machine_fault:  # Falling back would give other bytes than on other machines.
            raise
        if _uses_removed_api(failure, original):
            raise
        if not _is_a_fault_of_the_headers(failure):
            # Most likely the file has an error. Then this is its only compile with all headers.
            unit.ask_real_compiler()
        compiled = proceed(original)
        if failure.is_code_error:
            runner.store.put(failure_key, CacheEntry())
        return compiled
    if runner.mode == "verify":
        verify(compiled)
    return compiled


def _uses_removed_api(failure: StepFailed, original: UnitTexts) -> bool:
    """Whether the error is about something that the whole of torch's headers do not have either."""
    removed = removed_api_in(failure.result.output)
    if not removed:
        return False
    if not removed.declaration:  # It is a macro or a header, which no substitute has left out.
        return True
    declaration = removed.declaration.encode()
    return not any(declaration in text.blob.read() for text in original.by_name.values())


def _is_a_fault_of_the_headers(failure: StepFailed) -> bool:
    """Whether the first error is in one of torch's headers, and not in a template's instance."""
    before, error, _ = failure.result.output.partition(": error")
    if not error or _INSTANTIATION.search(failure.result.output):
        return False
    return is_torch_header(before.rpartition("\n")[2])


def _failure_key(unit: Unit, texts: UnitTexts, name: str) -> str:
    paths = unit.compilers.paths
    commands = [paths.with_placeholders(" ".join(step.argv)) for step in unit.recipe.steps]
    return key_of(name, unit.compilers.gcc_identity, commands, texts.digests)
