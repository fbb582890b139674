"""Makes one object file from its recipe, and runs each step as soon as its inputs exist."""

import copy
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.drivers.gcc import PREFIX_MAP
from gpuwheel.compiler.graph import explain
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.names import show_arch_list
from gpuwheel.compiler.graph.recipe import MODULE_ID, Recipe, RecipeStep
from gpuwheel.compiler.graph.steps import Step, StepResult, StepRunner, key_of
from gpuwheel.compiler.preprocess.preprocessor import Preprocessor
from gpuwheel.compiler.preprocess.text import PreprocessedText
from gpuwheel.compiler.server.call import Argument, Call
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import digest_of

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")

# torch and Python add these definitions by version, so they do not tell one object from another.
_VERSION_DEFINITION = re.compile(r"_*(CUDA|NVCC|GLIBCXX|PYBIND11|Py|TORCH_API|TORCH_TARGET)")


@dataclass(frozen=True)
class UnitTexts:
    """The preprocessed texts of one source file: one for the host, and one for each GPU target."""

    by_name: Mapping[str, PreprocessedText]  # The names are those in the recipe.
    stand_in_folders: Sequence[Path]  # These were searched before the real headers.

    @property
    def digests(self) -> list[str]:
        return [text.blob.digest for text in self.by_name.values()]

    @property
    def is_trimmed(self) -> bool:
        return any(text.trimmed_by for text in self.by_name.values())

    def input_of(self, step: RecipeStep) -> PreprocessedText | None:
        """Return the text that `step` reads, if it reads one."""
        for name in step.inputs.values():
            if name in self.by_name:
                return self.by_name[name]
        return None


class _OnFirstUse(Mapping[str, PreprocessedText]):
    """Texts that are made only once they are looked at."""

    def __init__(self, preprocess: Callable[[], UnitTexts]) -> None:
        self._preprocess = preprocess

    def __getitem__(self, name: str) -> PreprocessedText:
        return self._preprocess().by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._preprocess().by_name)

    def __len__(self) -> int:
        return len(self._preprocess().by_name)


@dataclass(frozen=True)
class CompiledUnit:
    """The files of a finished compile, by their names in the recipe, and what it printed."""

    files: Mapping[str, Blob]
    messages: str
    texts: UnitTexts  # It was compiled from these.


@dataclass(frozen=True)
class StepRequest:
    """A step whose inputs are ready, with what a way of reusing may need to know about it."""

    unit: "Unit"
    texts: UnitTexts
    recipe_step: RecipeStep
    step: Step
    wait_for_file: Callable[[str], Blob]  # It takes the recipe's name for another step's output.


FindResult = Callable[[StepRequest], StepResult]


class Unit:
    """A translation unit: one source file that one compiler call turns into an object file."""

    def __init__(
        self,
        recipe: Recipe,
        call: Call,
        session: Session,
        runner: StepRunner,
        ask_real_compiler: Callable[[], None],
    ) -> None:
        """`ask_real_compiler` gives it the whole call, and raises if that fails."""
        self.recipe = recipe
        self.call = call
        self.runner = runner
        self.compilers = session.compilers
        self.session = session
        self.ask_real_compiler = ask_real_compiler
        self._stable_path = cache(partial(self.compilers.paths.stable_path, cwd=call.cwd))
        self.source = self._stable_path(recipe.source)
        # The key is the folders of the stand-ins, so the real headers have an empty one.
        self._preprocessed: dict[tuple[Path, ...], UnitTexts] = {}
        # With the real headers, preprocessing takes seconds, and a way of reusing may not need it.
        self.real_texts = UnitTexts(_OnFirstUse(self.preprocess), ())

    def with_steps(self, steps: Sequence[RecipeStep]) -> "Unit":
        """Return a unit that runs other steps on the same texts."""
        unit = copy.copy(self)
        unit.recipe = replace(self.recipe, steps=steps)
        return unit

    def dependencies(self, *, with_system_headers: bool) -> list[str]:
        """Return the source file and its real headers, for a dependency file."""
        versions = list(self._preprocessed.values())
        if () in self._preprocessed:
            versions = [self._preprocessed[()]]
        files = []
        for texts in versions:
            for text in texts.by_name.values():
                files += text.dependencies(with_system_headers=with_system_headers)
        return files

    def preprocess(self, stand_in_folders: Sequence[Path] = ()) -> UnitTexts:
        """Preprocess the file for each target, with `stand_in_folders` searched first."""
        key = tuple(stand_in_folders)
        if key not in self._preprocessed:
            self._preprocessed[key] = self._preprocess(key)
        return self._preprocessed[key]

    def _preprocess(self, stand_in_folders: Sequence[Path]) -> UnitTexts:
        preprocessor = Preprocessor(
            self.recipe.compiler, self.call, self.compilers, self.runner, self._stable_path
        )
        first = [Argument("-I", str(folder), (f"-I{folder}",)) for folder in stand_in_folders]
        # Hidden names can be put back into PTX, but not into the binary form that link-time
        # optimisation uses.
        becomes_ptx: set[str] = set()
        for step in self.recipe.steps:
            if step.is_cicc_to_ptx:
                becomes_ptx.update(step.inputs.values())

        def preprocess_one(name: str) -> PreprocessedText:
            given = self.recipe.passes[name]
            command = replace(given, preprocessor=(*first, *given.preprocessor))
            return preprocessor.text(command, for_cicc=name in becomes_ptx)

        texts = _in_threads(preprocess_one, self.recipe.passes)
        return UnitTexts(dict(zip(self.recipe.passes, texts, strict=True)), stand_in_folders)

    def compile(self, texts: UnitTexts, find_result: FindResult) -> CompiledUnit:
        """Get the result of every step from `find_result`, which reuses the step or runs it.

        The first StepFailed is raised, and steps that have not started by then never start.
        """
        files = self._future_files(texts)
        failures: list[BaseException] = []

        def wait_for_file(name: str) -> Blob:
            return files[name].result()

        def stop_after_a_failure() -> None:
            if failures:
                raise failures[0]

        def run(recipe_step: RecipeStep) -> str:
            try:
                inputs = {local: wait_for_file(name) for local, name in recipe_step.inputs.items()}
                step = self._step(recipe_step, inputs, stop_after_a_failure)
                request = StepRequest(self, texts, recipe_step, step, wait_for_file)
                outputs, messages = self._outputs(request, find_result)
            except BaseException as error:
                failures.append(error)
                for name in recipe_step.outputs.values():
                    files[name].set_exception(error)
                raise
            for local, blob in outputs.items():
                files[recipe_step.outputs[local]].set_result(blob)
            return messages

        messages = [self.recipe.messages]
        messages += [text.messages for text in texts.by_name.values()]
        messages += _in_threads(run, self.recipe.steps)
        distinct_messages = "".join(dict.fromkeys(messages))
        # A reused step may lack an output that no other step reads.
        written = {name: future.result() for name, future in files.items() if future.done()}
        return CompiledUnit(written, self.compilers.paths.restore(distinct_messages), texts)

    def run_alone(self, step: RecipeStep, files: Mapping[str, Blob]) -> Mapping[str, Blob]:
        """Run one more step on the `files` of a finished compile, and return what it writes."""
        inputs = {local: files[name] for local, name in step.inputs.items()}
        return self.runner.execute(self._step(step, inputs, lambda: None)).files

    def _future_files(self, texts: UnitTexts) -> dict[str, Future[Blob]]:
        """Return a Future for each file of the recipe. Those that no step writes are done."""
        given = {MODULE_ID: self._module_id()}
        for name, text in texts.by_name.items():
            given[name] = text.blob
        files: dict[str, Future[Blob]] = {}
        for name, blob in given.items():
            files[name] = Future()
            files[name].set_result(blob)
        for step in self.recipe.steps:
            for name in step.outputs.values():
                files.setdefault(name, Future())
        return files

    def _outputs(
        self, request: StepRequest, find_result: FindResult
    ) -> tuple[Mapping[str, Blob], str]:
        """Return a step's files and messages, and report why it ran or was reused."""
        step = request.step
        text = request.texts.input_of(request.recipe_step)
        previous_run = self.runner.history.last(step.identity)
        result = find_result(request)

        if result.reused_by:
            reason = result.reused_by
        else:
            if text:
                explain.note_files(self.runner, text, self.call.cwd)
            reason = explain.why_it_ran(self.runner, step, previous_run)
        is_reused = bool(result.reused_by)
        seconds = result.entry.cpu_seconds
        if previous_run and not seconds:  # Not every entry says what it cost.
            seconds = previous_run.seconds
        self.session.count_step(self.source, step.identity.name, reason, seconds, reused=is_reused)

        outputs = dict(result.entry.files)
        if text and text.hidden_names:
            for name, blob in result.entry.files.items():
                outputs[name] = Blob.of(show_arch_list(blob.read(), text.hidden_names))
        return outputs, result.entry.messages

    def _step(
        self, recipe_step: RecipeStep, inputs: Mapping[str, Blob], before_start: Callable[[], None]
    ) -> Step:
        """Give a step of the recipe its inputs, and compute its key."""
        compilers = self.compilers
        stable_argv = [compilers.paths.with_placeholders(word) for word in recipe_step.argv]
        tools = compilers.gcc_identity
        if self.recipe.cicc_steps:
            tools += compilers.nvcc_identity
        digests = {name: blob.digest for name, blob in inputs.items()}
        key = key_of(tools, stable_argv, digests)
        argv = recipe_step.argv
        if recipe_step.tool == "host":
            argv = self._reproducible_host_command(argv, key)
        identity = StepIdentity(compilers.project, self.source, recipe_step.tool, recipe_step.arch)
        return Step(
            key=key,
            identity=identity,
            argv=argv,
            env={"PATH": self.call.env.get("PATH", os.defpath), **self.recipe.env},
            inputs=inputs,
            outputs=tuple(recipe_step.outputs),
            key_parts={"compiler": tools, "flags": " ".join(stable_argv), **digests},
            before_start=before_start,
        )

    def _reproducible_host_command(self, argv: Sequence[str], key: str) -> tuple[str, ...]:
        paths = self.compilers.paths
        words = []
        for word in argv:
            # The text has placeholders for folders, so the project's prefix maps need them too.
            if PREFIX_MAP.match(word):
                words.append(paths.with_placeholders(word))
            else:
                words.append(word)
        # Without a seed, link-time optimisation names its sections at random.
        return (*words, *paths.prefix_maps(), f"-frandom-seed={key}")

    def _module_id(self) -> Blob:
        """Return the id after which nvcc names the file's anonymous namespaces.

        It must not vary with the folder or the Python, or nothing could be shared. It must differ
        between the objects of a library, or the linker merges their private functions and the
        wrong one runs.
        """
        first_pass, *_ = self.recipe.passes.values()
        definitions = []
        for argument in first_pass.preprocessor:
            if argument.flag == "-D" and not _VERSION_DEFINITION.match(argument.value):
                definitions.append(self.compilers.paths.with_placeholders(argument.value))
        source_and_output = (self.source, self._stable_path(self.recipe.output))
        name = digest_of(self.compilers.project, source_and_output, definitions)
        first_texts, *_ = self._preprocessed.values()
        this_call = digest_of(self.call.cwd, self.call.arguments, first_texts.digests)
        digest = digest_of(name, self.session.claim(name, this_call))
        stem = re.sub(r"[^A-Za-z0-9]", "_", Path(self.source).name)
        return Blob.of(f"_{digest[:8]}_{len(stem)}_{stem}_{digest[8:16]}".encode())


def _in_threads(function: Callable[[_Item], _Value], items: Iterable[_Item]) -> list[_Value]:
    """Call `function` in one thread for each item. The Scheduler limits what really runs."""
    all_items = list(items)
    with ThreadPoolExecutor(len(all_items)) as pool:
        return list(pool.map(function, all_items))
