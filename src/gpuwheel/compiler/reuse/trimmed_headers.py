"""Compiles a file with only those declarations of torch that it can reach (see `compiler/trim`).

The choice depends on the preprocessed text alone, so cached and uncached builds agree.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gpuwheel.compiler import trim as trim_package
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import StepRunner, key_of
from gpuwheel.compiler.graph.unit import CompiledUnit, Unit, UnitTexts
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.reuse.comparison import compare_with_real_headers
from gpuwheel.compiler.reuse.fallback import compile_with_fallback
from gpuwheel.compiler.reuse.protocol import CompileTexts, Way
from gpuwheel.compiler.trim.trim import trim
from gpuwheel.core.events import HeadersTrimmed

# With these flags, the object file gets code that nothing uses.
_KEEPS_UNUSED_CODE = ("-fkeep-inline-functions", "-fkeep-static-", "--keep-device-functions")


@dataclass(frozen=True)
class _TrimmedText:
    """A trimmed text, and how many of torch's headers it has lost altogether."""

    text: PreprocessedText
    headers: int
    headers_left_out: int


class TrimmedHeaders(Way):
    """Trims each text of a file. At the level "exact", it only says that it does not."""

    levels = ("exact", "python", "torch")

    def compile(self, unit: Unit, texts: UnitTexts, proceed: CompileTexts) -> CompiledUnit:
        if not any(text.reads_torch for text in texts.by_name.values()):
            return proceed(texts)
        size = sum(text.blob.size for text in texts.by_name.values())
        report = HeadersTrimmed(unit.session.cell, unit.source, 0, 0, size, 0, "")
        reason = _why_not(unit)
        trimmed = {}
        if not reason:
            try:
                trimmed = {name: _trim(unit.runner, text) for name, text in texts.by_name.items()}
            except (LookupError, ValueError, RecursionError) as error:
                reason = f"gpuwheel could not read them ({error!r})"
        if reason:
            compiled = proceed(texts)
            unit.session.report_trimming(replace(report, reason=reason))
            return compiled

        substitute = replace(texts, by_name={name: each.text for name, each in trimmed.items()})
        compiled = compile_with_fallback(
            unit,
            proceed,
            substitute=substitute,
            original=texts,
            failure_name="needs all of torch",
            verify=lambda compiled: compare_with_real_headers(unit, compiled),
        )
        if compiled.texts.is_trimmed:
            report = replace(
                report,
                headers=max(each.headers for each in trimmed.values()),
                headers_left_out=min(each.headers_left_out for each in trimmed.values()),
                size_left_out=size - sum(each.text.blob.size for each in trimmed.values()),
            )
        else:
            report = replace(report, reason="it does not compile with fewer")
        unit.session.report_trimming(report)
        return compiled


def _why_not(unit: Unit) -> str | None:
    """Return the reason to compile the file with all of torch's headers, if there is one."""
    if unit.compilers.why_not_trimmed:
        return unit.compilers.why_not_trimmed
    for each in unit.recipe.passes.values():
        if each.language != "c++" or each.is_for_clang:
            return "only C++ and CUDA files are trimmed"
    for step in unit.recipe.steps:
        for word in step.argv:
            if word.startswith(_KEEPS_UNUSED_CODE):
                return f"{word} asks for unused code too"
    return None


def _trim(runner: StepRunner, text: PreprocessedText) -> _TrimmedText:
    """Trim a text. That takes a second, so the result is stored."""
    version = _version_of_rules()
    key = key_of("trimmed", version, text.blob.digest)
    with runner.one_at_a_time(key):
        entry = runner.store.get_local(key) if runner.mode == "reuse" else None
        if entry is None:
            result = trim(text.blob.read())
            counts = json.dumps([result.headers, result.headers_left_out])
            entry = CacheEntry({"text": Blob.of(result.text)}, counts)
            runner.store.put_local(key, entry)
    headers, headers_left_out = json.loads(entry.messages)
    new_text = replace(text, blob=entry.files["text"], trimmed_by=version)
    return _TrimmedText(new_text, headers, headers_left_out)


@cache
def _version_of_rules() -> str:
    trim_folder = Path(trim_package.__file__).parent
    modules = [*sorted(trim_folder.glob("*.py")), *sorted(trim_folder.glob("../preprocess/*.py"))]
    return hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()
