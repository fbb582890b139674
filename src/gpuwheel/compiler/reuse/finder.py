"""Finds a step's result in the store, or has it made.

Equal input proves equal output, and is tried first. The two other ways apply to cicc only, and reuse its
PTX across inputs that differ, on the evidence that each names. What they find is stored under keys
of their own, so a result never serves a `reuse` level that asks for more evidence.
"""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.steps import Step, StepFailed, StepRunner, key_of
from gpuwheel.compiler.reuse import fingerprint
from gpuwheel.core.errors import GpuwheelError

PTX = "unit.ptx"
STUB = "unit.cudafe1.stub.c"
_GPU = "unit.cudafe1.gpu"

SAME_INPUT = "same input"
SAME_OWN_TEXT = "same own text, and the same PTX for another architecture"
SAME_DEVICE_CODE = "same device code"

# With these, the result holds positions in headers, or code that no kernel of this file reaches.
_BEYOND_THE_FINGERPRINT = {
    "-generate-line-info",
    "-g",
    "--debug_mode",
    "--device-c",
    "-lto",
    "-olto",
}


class WrongReuse(GpuwheelError):
    def __init__(self, source: str, what: str) -> None:
        super().__init__(f"--verify-cache: {source}: {what}")


@dataclass(frozen=True)
class StepResult:
    entry: CacheEntry
    reused_by: str | None = None  # None: it was compiled


@dataclass(frozen=True)
class ReferenceArch:
    """The same file's compile for another architecture, which vouches for this one across Pythons."""

    own_key: str  # this architecture's own text, command and tools
    ptx: Callable[[], str]  # waits for the other architecture, and gives the digest of its PTX


@dataclass(frozen=True)
class Finder:
    runner: StepRunner
    by_fingerprint: bool

    def find(self, step: Step, sibling: ReferenceArch | None = None) -> StepResult:
        with self.runner.one_at_a_time(step.key):
            if entry := self.runner.recall(step.key):
                found = StepResult(entry, SAME_INPUT)
            elif sibling:
                found = self._by_own_text(step, sibling)
            else:
                found = self._by_device_code(step)
        if found.reused_by and self.runner.mode == "verify":
            self._verify(step, found)
        return found

    def _compile(self, step: Step) -> StepResult:
        entry = self.runner.execute(step)
        self.runner.store.put(step.key, entry)
        return StepResult(entry)

    def _by_own_text(self, step: Step, sibling: ReferenceArch) -> StepResult:
        """Own text cannot show a size that Python's headers decide, so the sibling must agree as well."""
        with self.runner.one_at_a_time(sibling.own_key):
            # The first Python need not wait for the sibling: there is nothing to find yet.
            if self.runner.recall(sibling.own_key) and (
                entry := self.runner.recall(key_of(sibling.own_key, sibling.ptx()))
            ):
                return StepResult(entry, SAME_OWN_TEXT)
            found = self._by_device_code(step)
            self.runner.store.put(key_of(sibling.own_key, sibling.ptx()), _only_ptx(found.entry))
            self.runner.store.put(sibling.own_key, CacheEntry())
            return found

    def _by_device_code(self, step: Step) -> StepResult:
        """The front end alone lowers the device code, at a fraction of the optimiser's cost."""
        is_cicc = step.identity.tool == "cicc" and set(step.outputs) == {PTX, STUB}
        if not (self.by_fingerprint and is_cicc) or _BEYOND_THE_FINGERPRINT.intersection(step.argv):
            return self._compile(step)
        if self.runner.mode == "fresh" or (lowered := self._lower(step)) is None:
            return self._compile(step)
        mark = lowered.files["fingerprint"].digest
        key = key_of(
            "device code", mark, {k: v for k, v in step.described.items() if not k.endswith(".ii")}
        )
        with self.runner.one_at_a_time(key):
            if entry := self.runner.recall(key):
                return StepResult(
                    CacheEntry({**entry.files, STUB: lowered.files[STUB]}, lowered.messages),
                    SAME_DEVICE_CODE,
                )
            found = self._compile(step)
            self.runner.store.put(key, _only_ptx(found.entry))
            return found

    def _lower(self, step: Step) -> CacheEntry | None:
        """The fingerprint, and the stub that the front end writes anyway. None if this cicc cannot do it."""
        key = key_of("lowered", step.key, _fingerprint_version())
        if entry := self.runner.recall(key):
            return entry
        lower = replace(step, argv=(*step.argv, "-lto", "-O0"), outputs=(_GPU, STUB))
        try:
            lowered = self.runner.execute(
                replace(lower, identity=replace(step.identity, tool="cicc front end"))
            )
            argv = (sys.executable, "-IS", fingerprint.__file__, _GPU, "fingerprint")
            prune = replace(
                step,
                argv=argv,
                env={},
                inputs={_GPU: lowered.files[_GPU]},
                outputs=("fingerprint",),
            )
            mark = self.runner.execute(
                replace(prune, identity=replace(step.identity, tool="fingerprint"))
            )
        except StepFailed:
            return None
        entry = CacheEntry({**mark.files, STUB: lowered.files[STUB]}, lowered.messages)
        self.runner.store.put(key, entry)
        return entry

    def _verify(self, step: Step, found: StepResult) -> None:
        fresh = self._compile(step).entry  # which also mends the store
        for name, blob in found.entry.files.items():
            if blob != fresh.files[name]:
                what = (
                    f"{step.identity.name} was reused ({found.reused_by}), "
                    f"but compiles to another {Path(name).suffix} file"
                )
                raise WrongReuse(step.identity.source, what)


def _only_ptx(entry: CacheEntry) -> CacheEntry:
    return CacheEntry({PTX: entry.files[PTX]}, entry.messages)


@cache
def _fingerprint_version() -> str:
    return hashlib.sha256(Path(fingerprint.__file__).read_bytes()).hexdigest()
