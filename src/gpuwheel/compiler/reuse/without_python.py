"""Compiles a file without Python's headers, if it includes them but does not use them.

Most files include them by accident, through torch/extension.h. With the headers in `stand_ins/` in
their place, the preprocessed text is the same for every Python, and so is every step's key. The
choice depends on the file alone, never on the store, so cached and uncached builds agree.
"""

from dataclasses import replace
from pathlib import Path

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.steps import StepRunner, WrongReuse, key_of
from gpuwheel.compiler.graph.unit import CompiledUnit, Unit, UnitTexts
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.reuse.comparison import machine_code
from gpuwheel.compiler.reuse.declarations import declare_the_same
from gpuwheel.compiler.reuse.fallback import compile_with_fallback, preprocess_with_stand_ins
from gpuwheel.compiler.reuse.preview import preview_of
from gpuwheel.compiler.reuse.protocol import CompileTexts, Way

STAND_INS = Path(__file__).with_name("stand_ins")


class WithoutPython(Way):
    """Replaces Python's headers with stand-ins, if the file cannot tell the difference."""

    levels = ("python", "torch")

    def compile(self, unit: Unit, texts: UnitTexts, proceed: CompileTexts) -> CompiledUnit:
        preview = preview_of(unit, texts)
        substitute = None
        if preview and preview.is_complete:
            texts = replace(texts, by_name=preview.texts.by_name)
        elif preview:  # If it shows that the stand-ins will do, the real text is never made.
            substitute = _substitute_for(unit, texts, preview.texts)
        substitute = substitute or _substitute_for(unit, texts, texts)
        if substitute is None:
            return proceed(texts)

        def verify(compiled: CompiledUnit) -> None:
            if compiled.texts.is_trimmed:  # That way has compared it with the real headers.
                return
            if machine_code(proceed(texts)) != machine_code(compiled):
                problem = "its machine code differs when Python's headers are left out"
                raise WrongReuse(unit.source, problem)

        return compile_with_fallback(
            unit,
            proceed,
            substitute=substitute,
            original=texts,
            failure_name="needs Python",
            verify=verify,
        )


def _substitute_for(unit: Unit, texts: UnitTexts, with_python: UnitTexts) -> UnitTexts | None:
    """Return the texts without Python's headers, if they mean the same as `with_python`."""
    if not _is_candidate(unit, with_python):
        return None
    substitute = preprocess_with_stand_ins(unit, texts, STAND_INS)
    if substitute is None or not _mean_the_same(unit.runner, with_python, substitute):
        return None
    return substitute


def _is_candidate(unit: Unit, texts: UnitTexts) -> bool:
    """Whether the file is C++ that includes Python's headers, but names nothing of Python."""
    # In C, a call of a function that only Python.h declares would compile, with the wrong type.
    if any(each.language not in ("c++", "hip") for each in unit.recipe.passes.values()):
        return False
    if not any(text.reads_python for text in texts.by_name.values()):
        return False
    return not any(text.own and text.own.names_python for text in texts.by_name.values())


def _mean_the_same(runner: StepRunner, real: UnitTexts, substitute: UnitTexts) -> bool:
    """Whether `substitute` is free of Python, and the file's own text cannot notice that."""
    pairs = [(text, substitute.by_name[name]) for name, text in real.by_name.items()]
    for real_text, substitute_text in pairs:
        if substitute_text.reads_python or substitute_text.own != real_text.own:
            return False
    return all(_declare_the_same(runner, *pair) for pair in pairs)


def _declare_the_same(
    runner: StepRunner, real: PreprocessedText, substitute: PreprocessedText
) -> bool:
    """Compare the declarations of two texts. That takes a second, so the answer is stored."""
    key = key_of("same declarations", real.blob.digest, substitute.blob.digest)
    entry = runner.recall(key)
    if entry is None:
        answer = "same" if declare_the_same(real, substitute) else "different"
        entry = CacheEntry(messages=answer)
        runner.store.put(key, entry)
    return entry.messages == "same"
