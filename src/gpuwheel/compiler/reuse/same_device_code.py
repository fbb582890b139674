"""Reuses PTX across versions of torch, where the headers differ but the kernels do not.

cicc's front end lowers the device code to C, at a fraction of the optimiser's cost.
`fingerprint.py` hashes the part of that code that the kernels can reach. If the fingerprint is
known, the optimiser does not run.
"""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.recipe import PTX, STUB
from gpuwheel.compiler.graph.steps import Step, StepFailed, StepResult, StepRunner, key_of
from gpuwheel.compiler.graph.unit import StepRequest
from gpuwheel.compiler.reuse import fingerprint
from gpuwheel.compiler.reuse.protocol import Way

SAME_DEVICE_CODE = "same device code"

_LOWERED_CODE = "unit.cudafe1.gpu"
_FINGERPRINT = "fingerprint"

# With these flags, the result holds what the fingerprint leaves out: positions in headers, or code
# that no kernel of this file reaches.
_UNSUPPORTED_FLAGS = {"-generate-line-info", "-g", "--debug_mode", "--device-c", "-lto", "-olto"}


class SameDeviceCode(Way):
    """Finds cicc's PTX by a fingerprint of the device code."""

    levels = ("torch",)

    def find(self, request: StepRequest, proceed: Callable[[], StepResult]) -> StepResult:
        runner, step = request.unit.runner, request.step
        if not request.recipe_step.is_cicc_to_ptx or _UNSUPPORTED_FLAGS.intersection(step.argv):
            return proceed()
        if runner.mode == "fresh":
            return proceed()
        lowered = _lower(runner, step)
        if lowered is None:
            return proceed()

        digest = lowered.files[_FINGERPRINT].digest
        key = key_of("device code", digest, step.key_parts_without_text())
        with runner.one_at_a_time(key):
            entry = runner.recall(key)
            if entry:
                files = {**entry.files, STUB: lowered.files[STUB]}
                return StepResult(CacheEntry(files, lowered.messages), SAME_DEVICE_CODE)
            result = proceed()
            runner.store.put(key, result.entry.with_only(PTX))
            return result


def _lower(runner: StepRunner, cicc: Step) -> CacheEntry | None:
    """Return the fingerprint, and the stub that the front end writes anyway.

    Return None if this cicc cannot run its front end alone.
    """
    key = key_of("lowered", cicc.key, _fingerprint_version())
    entry = runner.recall(key)
    if entry:
        return entry
    try:
        front_end = runner.execute(_front_end_step(cicc))
        hashed = runner.execute(_fingerprint_step(cicc, front_end.files[_LOWERED_CODE]))
    except StepFailed:
        return None
    entry = CacheEntry({**hashed.files, STUB: front_end.files[STUB]}, front_end.messages)
    runner.store.put(key, entry)
    return entry


def _front_end_step(cicc: Step) -> Step:
    return replace(
        cicc,
        identity=replace(cicc.identity, tool="cicc front end"),
        argv=(*cicc.argv, "-lto", "-O0"),
        outputs=(_LOWERED_CODE, STUB),
    )


def _fingerprint_step(cicc: Step, lowered_code: Blob) -> Step:
    return replace(
        cicc,
        identity=replace(cicc.identity, tool="fingerprint"),
        argv=(sys.executable, "-IS", fingerprint.__file__, _LOWERED_CODE, _FINGERPRINT),
        env={},
        inputs={_LOWERED_CODE: lowered_code},
        outputs=(_FINGERPRINT,),
    )


@cache
def _fingerprint_version() -> str:
    return hashlib.sha256(Path(fingerprint.__file__).read_bytes()).hexdigest()
