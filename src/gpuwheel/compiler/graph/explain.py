"""Says why a step had to run, by naming the inputs that differ from its last run."""

import json
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.compiler.cache.history import PastRun
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import Step, StepRunner, key_of
from gpuwheel.compiler.preprocess.own_text import is_own
from gpuwheel.compiler.preprocess.text import PreprocessedText

_MAX_SHOWN = 3
_INPUTS_BY_SUFFIX = {
    ".ptx": "the PTX",
    ".cubin": "the machine code",
    ".o": "the machine code",
    ".out": "the machine code",
    ".hipfb": "the machine code",
    ".c": "the device code or its stubs",
    ".cpp": "the host code",
    ".module_id": "the object's name or definitions",
}


def note_files(runner: StepRunner, text: PreprocessedText, cwd: Path) -> None:
    """Store the digest of each file in `text`, so that a later run can say which ones changed."""
    key = key_of("files", text.blob.digest)
    if runner.store.get_local(key):
        return
    digests = {}
    for path, stable_path in text.files.items():
        digests[stable_path] = runner.files.digest(str(cwd / path))
    runner.store.put_local(key, CacheEntry({"files": Blob.of(json.dumps(digests).encode())}))


def why_it_ran(runner: StepRunner, step: Step, previous: PastRun | None) -> str:
    """Return the reason that `--explain` shows for a step that was not reused."""
    if runner.mode == "fresh":
        return "--no-cache"
    if previous is None:
        return "it has not run before"
    changes = []
    for name, now in step.key_parts.items():
        before = previous.inputs.get(name, "")
        if before != now:
            changes.append(_describe_change(runner, name, before, now))
    if not changes:
        return "its result is no longer in the store"
    return "changed: " + "; ".join(dict.fromkeys(changes))


def _describe_change(runner: StepRunner, name: str, before: str, now: str) -> str:
    """Say what has changed, given two values of the part `name` of a step's key."""
    if name == "flags":
        changed = sorted(set(before.split()) ^ set(now.split()))
        shown = " ".join(changed[:_MAX_SHOWN]) or "their order"
        return f"the flags ({shown})"
    if name.endswith((".i", ".ii", ".hipi")):
        return _changed_files(_noted_files(runner, before), _noted_files(runner, now))
    return _INPUTS_BY_SUFFIX.get(Path(name).suffix, f"the {name}")


def _noted_files(runner: StepRunner, text_digest: str) -> Mapping[str, str]:
    entry = runner.store.get_local(key_of("files", text_digest))
    if entry is None:
        return {}
    return dict(json.loads(entry.files["files"].read()))


def _changed_files(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Name the files whose digests differ, with the project's own files first."""
    if not before or not now:
        return "the preprocessed text"
    changed = [file for file in {*before, *now} if before.get(file) != now.get(file)]
    if not changed:
        return "the preprocessed text, through a definition"
    changed.sort(key=lambda file: (not is_own(file), file))
    names = ", ".join(file.removeprefix("/gpuwheel/") for file in changed[:_MAX_SHOWN])
    if len(changed) > _MAX_SHOWN:
        return f"{names} and {len(changed) - _MAX_SHOWN} more files"
    return names
