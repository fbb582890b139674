"""Says why a step had to run: which of its inputs differs from the last time."""

import json
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.compiler.cache.history import PastRun
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import Step, StepRunner, key_of
from gpuwheel.compiler.preprocess.own_text import is_own
from gpuwheel.compiler.preprocess.text import PreprocessedText

_SHOWN = 3
_INPUTS = {
    ".ptx": "the PTX",
    **dict.fromkeys((".cubin", ".o", ".out", ".hipfb"), "the machine code"),
    ".c": "the device code or its stubs",
    ".cpp": "the host code",
    ".module_id": "the object's name or definitions",
}


def note_files(runner: StepRunner, text: PreprocessedText, cwd: Path) -> None:
    """Keep the digest of each file in `text`, to name the ones that differ from a later text."""
    if not runner.store.get_local(key := key_of("files", text.blob.digest)):
        digests = {
            label: runner.files.digest(f"{cwd / path}") for path, label in text.files.items()
        }
        runner.store.put_local(key, CacheEntry({"files": Blob.of(json.dumps(digests).encode())}))


def why_it_ran(runner: StepRunner, step: Step, last: PastRun | None) -> str:
    if runner.mode == "fresh":
        return "--no-cache"
    if last is None:
        return "it has not run before"
    reasons = []
    for name, now in step.described.items():
        before = last.inputs.get(name, "")
        if before == now:
            continue
        if name == "flags":
            changed = sorted(set(before.split()) ^ set(now.split()))
            reasons.append(f"the flags ({' '.join(changed[:_SHOWN]) or 'their order'})")
        elif name.endswith((".i", ".ii", ".hipi")):
            reasons.append(_changed_files(_files(runner, before), _files(runner, now)))
        else:
            reasons.append(_INPUTS.get(Path(name).suffix, f"the {name}"))
    return (
        f"changed: {'; '.join(dict.fromkeys(reasons))}"
        if reasons
        else "its result is no longer in the store"
    )


def _files(runner: StepRunner, digest: str) -> Mapping[str, str]:
    entry = runner.store.get_local(key_of("files", digest))
    return dict(json.loads(entry.files["files"].read())) if entry else {}


def _changed_files(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    changed = sorted(
        (f for f in {*before, *now} if before.get(f) != now.get(f)),
        key=lambda f: (not is_own(f), f),
    )
    if not (before and now):
        return "the preprocessed text"
    if not changed:
        return "the preprocessed text, through a definition"
    names = ", ".join(name.removeprefix("/gpuwheel/") for name in changed[:_SHOWN])
    return names + (f" and {len(changed) - _SHOWN} more files" if len(changed) > _SHOWN else "")
