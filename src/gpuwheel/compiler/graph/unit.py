"""Makes one object by its recipe, running each step as soon as its inputs exist."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.drivers.gcc import PREFIX_MAP
from gpuwheel.compiler.graph import explain
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import show_arch_list
from gpuwheel.compiler.graph.recipe import MODULE_ID, Recipe, RecipeStep
from gpuwheel.compiler.graph.steps import Step, StepRunner, key_of
from gpuwheel.compiler.preprocess.own_text import varies_with_python
from gpuwheel.compiler.preprocess.preprocessor import Preprocessor
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.reuse.finder import PTX, STUB, Finder, ReferenceArch
from gpuwheel.compiler.server.call import Argument, Call
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import digest_of

_T = TypeVar("_T")
_U = TypeVar("_U")

Texts = Mapping[str, PreprocessedText]
_DEVICE_TEXT = "unit.cpp1.ii"

# Definitions that torch and Python add by version. They do not tell one object from another.
_NOT_THE_PROJECTS = re.compile(r"_*(CUDA|NVCC|GLIBCXX|PYBIND11|Py|TORCH_API|TORCH_TARGET)")


@dataclass(frozen=True)
class CompiledUnit:
    files: Mapping[str, Blob]  # by their names in the recipe
    messages: str


class Unit:
    def __init__(self, recipe: Recipe, call: Call, session: Session, runner: StepRunner) -> None:
        self.recipe, self.call, self.session, self.runner = recipe, call, session, runner
        self._compilers = session.compilers
        self._label = cache(lambda path: self._compilers.paths.stable_path(path, call.cwd))
        self.source = self._label(recipe.source)
        self._finder = Finder(runner, by_fingerprint=self._compilers.reuse == "torch")
        self._ciccs = [task for task in recipe.steps if task.tool == "cicc"]
        self.texts = self.preprocess()  # with the cell's real headers

    def preprocess(self, first_folder: Path | None = None) -> Texts:
        preprocessor = Preprocessor(
            self.recipe.compiler, self.call, self._compilers, self.runner, self._label
        )
        first = [Argument("-I", str(first_folder), (f"-I{first_folder}",))] if first_folder else []
        # Names can be put back into PTX, but not into the binary form that link-time optimisation uses.
        for_cicc = {
            name
            for task in self._ciccs
            if set(task.outputs) == {PTX, STUB}
            for name in task.inputs.values()
        }

        def text(name: str) -> PreprocessedText:
            given = self.recipe.passes[name]
            return preprocessor.text(
                replace(given, preprocessor=(*first, *given.preprocessor)),
                for_cicc=name in for_cicc,
            )

        return dict(zip(self.recipe.passes, _side_by_side(text, self.recipe.passes), strict=True))

    def compile(self, texts: Texts) -> CompiledUnit:
        """Raises the first StepFailed. The steps that have not started by then never do."""
        given = {MODULE_ID: self._module_id(), **{name: text.blob for name, text in texts.items()}}
        made = [name for task in self.recipe.steps for name in task.outputs.values()]
        files: dict[str, Future[Blob]] = {name: Future() for name in (*given, *made)}
        for name, blob in given.items():
            files[name].set_result(blob)
        failures: list[BaseException] = []

        def give_up_after_a_failure() -> None:
            if failures:
                raise failures[0]

        def run(task: RecipeStep) -> str:
            try:
                step = self._step(
                    task, {own: files[name].result() for own, name in task.inputs.items()}
                )
                text = next((texts[name] for name in task.inputs.values() if name in texts), None)
                sibling = self._sibling(task, step, texts, files) if task in self._ciccs else None
                outputs, messages = self._result(
                    replace(step, check=give_up_after_a_failure), text, sibling
                )
            except BaseException as error:
                failures.append(error)
                for name in task.outputs.values():
                    files[name].set_exception(error)
                raise
            for own, blob in outputs.items():
                files[task.outputs[own]].set_result(blob)
            return messages

        messages = [self.recipe.messages, *(text.messages for text in texts.values())]
        messages += _side_by_side(run, self.recipe.steps)
        results = {name: future.result() for name, future in files.items() if future.done()}
        return CompiledUnit(
            results, self._compilers.paths.restore("".join(dict.fromkeys(messages)))
        )

    def _result(
        self, step: Step, text: PreprocessedText | None, sibling: ReferenceArch | None
    ) -> tuple[Mapping[str, Blob], str]:
        last = self.runner.history.last(step.identity)
        found = self._finder.find(step, sibling)
        if text and not found.reused_by:
            explain.note_files(self.runner, text, self.call.cwd)
        reason = found.reused_by or explain.why_it_ran(self.runner, step, last)
        self.session.count_step(
            self.source, step.identity.name, reason, reused=bool(found.reused_by)
        )
        outputs = found.entry.files
        if text and text.hidden_names:
            outputs = {
                name: Blob.of(show_arch_list(blob.read(), text.hidden_names))
                for name, blob in outputs.items()
            }
        return outputs, found.entry.messages

    def _step(self, task: RecipeStep, inputs: Mapping[str, Blob]) -> Step:
        compilers = self._compilers
        argv = [compilers.paths.with_placeholders(word) for word in task.argv]
        tools = compilers.gcc_identity + (compilers.nvcc_identity if self._ciccs else "")
        digests = {name: blob.digest for name, blob in inputs.items()}
        key = key_of(tools, argv, digests)
        command = list(task.argv)
        if task.tool == "host":
            # The text has labels in place of folders, so the project's prefix maps must have them too.
            command = [
                compilers.paths.with_placeholders(word) if PREFIX_MAP.match(word) else word
                for word in command
            ]
            # LTO would name its sections at random.
            command += [*compilers.paths.prefix_maps(), f"-frandom-seed={key}"]
        return Step(
            key=key,
            identity=StepIdentity(compilers.project, self.source, task.tool, task.arch),
            argv=tuple(command),
            env={"PATH": self.call.env.get("PATH", os.defpath), **self.recipe.env},
            inputs=inputs,
            outputs=tuple(task.outputs),
            described={"compiler": tools, "flags": " ".join(argv), **digests},
        )

    def _sibling(
        self, task: RecipeStep, step: Step, texts: Texts, files: Mapping[str, Future[Blob]]
    ) -> ReferenceArch | None:
        """For a file that holds its bindings: of the architectures that see the same own text, one always runs cicc.

        Where it can be, that is the one whose stubs the host code takes.
        """
        text = texts[task.inputs[_DEVICE_TEXT]]
        is_candidate = (
            self._compilers.reuse != "exact"
            and set(task.outputs) == {PTX, STUB}
            and text.reads_python
        )
        if not is_candidate or not text.own or text.own.names_c_api_outside_module_line:
            return None
        stub = self.recipe.steps[-1].inputs[STUB]
        alike = [
            other for other in self._ciccs if texts[other.inputs[_DEVICE_TEXT]].own == text.own
        ]
        witness = max(alike, key=lambda other: stub in other.outputs.values())
        if task is witness or PTX not in witness.outputs:
            return None
        # Own text shows neither a change to another header, nor a definition that changes one.
        sources = {
            label: self.runner.files.digest(str(self.call.cwd / path))
            for path, label in text.files.items()
            if not varies_with_python(label)
        }
        given = self.recipe.passes[task.inputs[_DEVICE_TEXT]]
        flags = [self._compilers.paths.with_placeholders(word) for word in given.preprocess_flags()]
        own_key = key_of(
            "own text",
            self._compilers.reuse,  # at the weaker level, this PTX or the witness's may come from a fingerprint
            text.own.digest_without_module_line,
            (
                sources,
                [flag for flag in flags if not flag.startswith("-I")],
                self._compilers.torch_identity,
            ),
            {name: value for name, value in step.described.items() if not name.endswith(".ii")},
        )
        return ReferenceArch(own_key, lambda: files[witness.outputs[PTX]].result().digest)

    def _module_id(self) -> Blob:
        """What nvcc names a file's anonymous namespaces after.

        It must not vary with the folder or the Python, or nothing could be shared. It must differ between
        the objects of a library, or the linker merges their private functions and the wrong one runs.
        """
        flags = next(iter(self.recipe.passes.values())).preprocessor
        defines = [
            a.value for a in flags if a.flag == "-D" and not _NOT_THE_PROJECTS.match(a.value)
        ]
        places = (self.source, self._label(self.recipe.output))
        name = digest_of(
            self._compilers.project,
            places,
            list(map(self._compilers.paths.with_placeholders, defines)),
        )
        claimant = digest_of(
            self.call.cwd, self.call.arguments, [text.blob.digest for text in self.texts.values()]
        )
        digest = digest_of(name, self.session.claim(name, claimant))
        stem = re.sub(r"[^A-Za-z0-9]", "_", Path(self.source).name)
        return Blob.of(f"_{digest[:8]}_{len(stem)}_{stem}_{digest[8:16]}".encode())


def _side_by_side(function: Callable[[_T], _U], items: Iterable[_T]) -> list[_U]:
    """A thread for each item. Threads only wait; Admission limits what runs."""
    work = list(items)
    with ThreadPoolExecutor(len(work)) as pool:
        return list(pool.map(function, work))
