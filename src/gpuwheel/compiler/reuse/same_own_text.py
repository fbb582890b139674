"""Reuses PTX across Pythons for a CUDA file that also holds its Python bindings.

Such a file preprocesses differently for each Python, but its own text (see `own_text.py`) stays
the same. That is not proof enough, because the size of a struct can vary by Python. So one
architecture, the reference, always runs cicc as a check. The others are reused only if the
reference's PTX is the same as before.
"""

from collections.abc import Callable

from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.graph.recipe import DEVICE_TEXT, PTX, STUB, RecipeStep
from gpuwheel.compiler.graph.steps import StepResult, key_of
from gpuwheel.compiler.graph.unit import StepRequest
from gpuwheel.compiler.preprocess.own_text import OwnText, varies_with_python
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.reuse.protocol import Way

SAME_OWN_TEXT = "same own text, and the same PTX for another architecture"


class SameOwnText(Way):
    """Finds cicc's PTX by the file's own text and the PTX of the reference architecture."""

    levels = ("python", "torch")

    def find(self, request: StepRequest, proceed: Callable[[], StepResult]) -> StepResult:
        if not request.recipe_step.is_cicc_to_ptx:
            return proceed()
        text = _device_text(request, request.recipe_step)
        if not text.reads_python or not text.own or text.own.names_c_api_outside_module_line:
            return proceed()
        reference = _reference_step(request, text.own)
        if reference is request.recipe_step or PTX not in reference.outputs:
            return proceed()

        runner = request.unit.runner
        own_key = _own_text_key(request, text, text.own)

        def wait_for_ptx_key() -> str:
            reference_ptx = request.wait_for_file(reference.outputs[PTX])
            return key_of(own_key, reference_ptx.digest)

        with runner.one_at_a_time(own_key):
            # An empty entry marks own text that was compiled before. Without one there is nothing
            # to find, so the first Python starts cicc without waiting for the reference.
            if runner.recall(own_key):
                entry = runner.recall(wait_for_ptx_key())
                if entry:
                    return StepResult(entry, SAME_OWN_TEXT)
            result = proceed()
            runner.store.put(wait_for_ptx_key(), result.entry.with_only(PTX))
            runner.store.put(own_key, CacheEntry())
            return result


def _device_text(request: StepRequest, cicc: RecipeStep) -> PreprocessedText:
    return request.texts.by_name[cicc.inputs[DEVICE_TEXT]]


def _reference_step(request: StepRequest, own: OwnText) -> RecipeStep:
    """Choose the cicc step that always runs, among those that see the own text `own`.

    If possible, it is the one whose stubs the host code includes.
    """
    recipe = request.unit.recipe
    host_stub = recipe.steps[-1].inputs[STUB]
    alike = [cicc for cicc in recipe.cicc_steps if _device_text(request, cicc).own == own]
    for cicc in alike:
        if host_stub in cicc.outputs.values():
            return cicc
    return alike[0]


def _own_text_key(request: StepRequest, text: PreprocessedText, own: OwnText) -> str:
    """Return a key for this architecture's own text, command and tools."""
    unit = request.unit
    compilers = unit.compilers

    # Own text shows neither a change to another header, nor a definition that changes one. So the
    # key also holds the files that were read, and the preprocessor's flags.
    file_digests = {}
    for path, stable_path in text.files.items():
        if not varies_with_python(stable_path):
            file_digests[stable_path] = unit.runner.files.digest(str(unit.call.cwd / path))
    preprocessing = unit.recipe.passes[request.recipe_step.inputs[DEVICE_TEXT]]
    all_flags = map(compilers.paths.with_placeholders, preprocessing.preprocess_flags())
    flags = [flag for flag in all_flags if not flag.startswith("-I")]

    return key_of(
        "own text",
        # At the level "torch", this PTX or the reference's may have been found by a fingerprint.
        compilers.reuse,
        own.digest_without_module_line,
        (file_digests, flags, compilers.torch_identity, text.trimmed_by),
        request.step.key_parts_without_text(),
    )
