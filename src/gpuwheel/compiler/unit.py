"""Makes one object by its recipe: preprocesses, then runs each step as soon as its inputs exist."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from gpuwheel.compiler import gcc
from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.call import Call
from gpuwheel.compiler.gcc import GccCompile
from gpuwheel.compiler.recipe import MODULE_ID, OBJECT, Recipe, Task
from gpuwheel.compiler.session import Session
from gpuwheel.compiler.steps import Step, StepFailed, StepRunner, Work
from gpuwheel.compiler.text import Text, normalise
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Command

_T = TypeVar("_T")
_U = TypeVar("_U")

# Part of every key. Raise it when the same key would now give another result.
_KEY_VERSION = 1
# Definitions that torch and Python add by version. They do not tell one object from another.
_NOT_THE_PROJECTS = re.compile(r"_*(CUDA|NVCC|GLIBCXX|PYBIND11|Py|TORCH_API|TORCH_TARGET)")


class Unit:
    def __init__(self, recipe: Recipe, call: Call, session: Session, runner: StepRunner) -> None:
        self.recipe, self.call, self.session, self.runner = recipe, call, session, runner
        self.paths = session.compilers.paths
        self.label = cache(lambda path: self.paths.label(path, call.cwd))
        self.source = self.label(recipe.source)
        self.messages: list[str] = []

    def preprocess_all(self) -> dict[str, Text]:
        passes = self.recipe.passes
        return dict(zip(passes, _side_by_side(self._preprocess, passes.values()), strict=True))

    def _preprocess(self, text: GccCompile) -> Text:
        folders = [argument.value for argument in text.preprocessor if argument.flag in gcc.INCLUDE_FOLDERS]
        maps = self.paths.prefix_maps([*folders, os.path.dirname(text.source)])  # noqa: PTH120
        argv = [
            self.recipe.compiler,
            *text.preprocess_flags(),
            *maps,
            "-fno-working-directory",
            "-E",
            text.source,
        ]
        result = self.runner.run_command(Work("preprocess", self.source), Command(argv, self.call.cwd, self.call.env))
        if result.status:
            raise StepFailed(result)
        self.messages.append(os.fsdecode(result.stderr))
        return normalise(result.stdout, self.label)

    def compile(self, texts: Mapping[str, Text]) -> Blob:
        files: dict[str, Future[Blob]] = {
            name: Future() for task in self.recipe.tasks for name in task.outputs.values()
        }
        for name, blob in {
            MODULE_ID: self._module_id(),
            **{n: text.blob for n, text in texts.items()},
        }.items():
            files[name] = Future()
            files[name].set_result(blob)
        failures: list[BaseException] = []

        def give_up_after_a_failure() -> None:
            if failures:
                raise failures[0]

        def run(task: Task) -> str:
            try:
                step = self._step(task, {own: files[name].result() for own, name in task.inputs.items()})
                entry, reused = self.runner.run(step, give_up_after_a_failure)
            except BaseException as error:
                failures.append(error)
                for name in task.outputs.values():
                    files[name].set_exception(error)
                raise
            self.session.count_step(self.source, task.name, reused=reused)
            for own, name in task.outputs.items():
                files[name].set_result(entry.files[own])
            return entry.messages

        self.messages += map(self.paths.restore, _side_by_side(run, self.recipe.tasks))
        return files[OBJECT].result()

    def _step(self, task: Task, inputs: Mapping[str, Blob]) -> Step:
        compilers = self.session.compilers
        tools = (compilers.gcc_identity, compilers.nvcc_identity if MODULE_ID in self._all_inputs() else "")
        argv = [self.paths.label_text(word) for word in task.argv]
        key = digest_of(_KEY_VERSION, tools, argv, {name: blob.digest for name, blob in inputs.items()})
        extra = []
        if task.tool == "host":  # LTO would otherwise name its sections at random
            extra = [*self.paths.prefix_maps(), f"-frandom-seed={key}"]
        env = {"PATH": self.call.env.get("PATH", os.defpath), **self.recipe.env}
        work = Work(task.tool, self.source, task.arch)
        return Step(key, work, (*task.argv, *extra), env, inputs, tuple(task.outputs))

    def _all_inputs(self) -> set[str]:
        return {name for task in self.recipe.tasks for name in task.inputs}

    def _module_id(self) -> Blob:
        """What nvcc names a file's anonymous namespaces after.

        It must not vary with the folder or the Python, or nothing could be shared. It must differ between
        the objects of a library, or the linker merges their private functions and the wrong one runs.
        """
        flags = next(iter(self.recipe.passes.values())).preprocessor
        defines = [a.value for a in flags if a.flag == "-D" and not _NOT_THE_PROJECTS.match(a.value)]
        parts = (
            self.source,
            self.label(self.recipe.output),
            [self.paths.label_text(define) for define in defines],
        )
        name = digest_of(self.session.compilers.project, *parts)
        digest = digest_of(name, self.session.claim(name, digest_of(self.call.cwd, self.call.arguments)))
        stem = re.sub(r"[^A-Za-z0-9]", "_", Path(self.source).name)
        return Blob.of(f"_{digest[:8]}_{len(stem)}_{stem}_{digest[8:16]}".encode())


def _side_by_side(function: Callable[[_T], _U], items: Iterable[_T]) -> list[_U]:
    """A thread for each item. Threads only wait; Admission limits what runs."""
    work = list(items)
    with ThreadPoolExecutor(len(work)) as pool:
        return list(pool.map(function, work))
