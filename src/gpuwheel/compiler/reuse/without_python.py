"""Compiles a file that includes Python's headers by accident, as most do through torch/extension.h, without them.

Its text is then the same for every Python. The choice rests on the file alone, never on what is in the
store, so cached and uncached builds agree.
"""

from pathlib import Path

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.steps import StepFailed, StepRunner, key_of
from gpuwheel.compiler.graph.unit import CompiledUnit, Texts, Unit
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.reuse.declarations import declare_the_same
from gpuwheel.compiler.reuse.finder import WrongReuse

STAND_INS = Path(__file__).with_name("stand_ins")


def compile_unit(unit: Unit) -> CompiledUnit:
    texts = unit.texts
    lean = _without_python(unit, texts)
    if lean is None:
        return unit.compile(texts)
    runner = unit.runner
    tasks = [
        unit.session.compilers.paths.with_placeholders(" ".join(task.argv))
        for task in unit.recipe.steps
    ]
    hopeless = key_of(
        "needs Python",
        unit.session.compilers.gcc_identity,
        tasks,
        [t.blob.digest for t in lean.values()],
    )
    if runner.recall(hopeless):
        return unit.compile(texts)
    try:
        compiled = unit.compile(lean)
    except StepFailed as failure:
        if failure.is_machine_fault:
            raise
        compiled = unit.compile(texts)
        if failure.is_code_error:
            runner.store.put(hopeless, CacheEntry())
        return compiled
    if runner.mode == "verify" and _machine_code(unit.compile(texts)) != _machine_code(compiled):
        raise WrongReuse(unit.source, "its machine code differs when Python's headers are left out")
    return compiled


def _without_python(unit: Unit, texts: Texts) -> Texts | None:
    """The texts with stand-ins for Python's headers, if the file's own text cannot tell the difference."""
    # In C, a function that only Python.h declares would still compile, with the wrong type.
    is_cxx = all(text.language in ("c++", "hip") for text in unit.recipe.passes.values())
    if (
        unit.session.compilers.reuse == "exact"
        or not is_cxx
        or not any(t.reads_python for t in texts.values())
    ):
        return None
    if any(text.own and text.own.names_python for text in texts.values()):
        return None
    try:
        lean = unit.preprocess(STAND_INS)
    except StepFailed as failure:
        if failure.is_machine_fault:
            raise
        return None
    if any(lean[name].reads_python or lean[name].own != text.own for name, text in texts.items()):
        return None
    return (
        lean
        if all(_declare_the_same(unit.runner, text, lean[name]) for name, text in texts.items())
        else None
    )


def _declare_the_same(runner: StepRunner, real: PreprocessedText, lean: PreprocessedText) -> bool:
    """Comparing two texts takes a second, so the answer is stored."""
    key = key_of("same declarations", real.blob.digest, lean.blob.digest)
    entry = runner.recall(key)
    if entry is None:
        entry = CacheEntry(messages="same" if declare_the_same(real, lean) else "different")
        runner.store.put(key, entry)
    return entry.messages == "same"


def _machine_code(compiled: CompiledUnit) -> dict[str, str]:
    return {
        name: blob.digest
        for name, blob in compiled.files.items()
        if name.endswith((".cubin", ".out"))
    }
