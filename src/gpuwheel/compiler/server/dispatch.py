"""Answers one compiler call: applies the cell's policy, and splits the call if it is understood."""

import itertools
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.dialects import DIALECTS, SHOWS_ITS_WORK, NvccWithMsvc
from gpuwheel.compiler.drivers.linking import stable_link_words
from gpuwheel.compiler.drivers.torch_target import torch_targets
from gpuwheel.compiler.graph.recipe import OBJECT, Recipe
from gpuwheel.compiler.graph.steps import StepFailed, StepRunner
from gpuwheel.compiler.graph.unit import Unit
from gpuwheel.compiler.reuse.finder import WrongReuse
from gpuwheel.compiler.reuse.without_python import compile_unit
from gpuwheel.compiler.server.call import (
    Argument,
    Call,
    NeedsItsCaller,
    NotUnderstood,
    Reply,
    names_a_stream,
    option,
    words_of,
)
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import replacing
from gpuwheel.core.host import Command
from gpuwheel.wheels.elf import code_digest, is_loadable

_COMPILES = {"-c", "-dc", "-dw"}
_MAKES_NO_OBJECT = {
    "-S",
    "-fsyntax-only",
    "-ptx",
    "-cubin",
    "-fatbin",
    "-cuda",
    "-optix-ir",
    "-ltoir",
}
_MAKES_NO_LIBRARY = {*_MAKES_NO_OBJECT, "-r", "-dlink", "-lib", "-run"}
_ONLY_PRINTS = {"-E", "-M", "-MM", "-###", "-dryrun"}
_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"
# These make gcc write a file of its own, or run other programs than those that a step's key names.
_CHANGE_A_COMPILE = (
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
    "GCC_COMPARE_DEBUG",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
)


class Dispatcher:
    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._dialect = (NvccWithMsvc if session.compilers.msvc else DIALECTS[call.tool])(
            call, session, runner
        )
        self._call, self._program = self._dialect.call, self._dialect.program
        self._session, self._runner = session, runner
        self._compilers = session.compilers

    def reply(self) -> Reply:
        try:
            parsed = self._dialect.parse()
        except (NotUnderstood, OSError):
            self._session.tally.torch_targets.add(None)
            return self._dialect.untouched()
        if self._sources(parsed):
            self._session.tally.torch_targets.update(torch_targets(parsed))
        arguments = self._enforce(parsed)
        try:
            return self._answer(arguments)
        except NeedsItsCaller:
            argv = [self._program, *words_of(arguments)]
            if any(not argument.flag for argument in arguments):  # not for a mere --version
                self._session.log_command("runs", argv)
            return Reply(exec=argv, env=self._call.env)

    def _answer(self, arguments: Sequence[Argument]) -> Reply:
        flags = {argument.flag for argument in arguments}
        if "" not in flags or flags & _ONLY_PRINTS or any(map(self._is_a_stream, arguments)):
            raise NeedsItsCaller
        if self._dialect.why_whole:
            return self._unsplit(arguments, self._dialect.why_whole)
        if special := flags & (_MAKES_NO_LIBRARY | SHOWS_ITS_WORK):
            return self._unsplit(arguments, f"not understood: {min(special)}")
        if self._makes_only_precompiled_headers(arguments):
            return self._unsplit(arguments, "it makes a precompiled header")
        links = not flags & _COMPILES
        try:
            if links or (len(self._sources(arguments)) > 1 and "-o" not in flags):
                return self._compile_each(arguments, link=links)
            return self._run_recipe(*self._recipe(arguments))
        except NotUnderstood as doubt:
            reason = f"not understood: {doubt}"
        except StepFailed as failure:
            if failure.is_machine_fault:  # success by another way would give other bytes
                message = f"{self._call.tool}: error: out of memory or disk space\n"
                return Reply(1, stderr=failure.result.output + message)
            # The real compiler words the error better, and may not fail at all: -Werror is stricter
            # on preprocessed text.
            reason = "one of its steps failed"
        return self._unsplit(self._with_stable_link(arguments) if links else arguments, reason)

    def _is_a_stream(self, argument: Argument) -> bool:
        if argument == option("", "-") or any(map(names_a_stream, argument.words)):
            return True
        if argument.flag not in ("", "-o"):
            return False
        path = self._call.cwd / argument.value
        return os.path.islink(path) and names_a_stream(str(path.readlink()))  # noqa: PTH114 (never raises)

    def _makes_only_precompiled_headers(self, arguments: Sequence[Argument]) -> bool:
        language = "none"
        for argument in arguments:
            if argument.flag == "-x":
                language = argument.value
            elif not argument.flag:
                by_suffix = language == "none" and argument.value.endswith(gcc.HEADER_SUFFIXES)
                if not (by_suffix or language.endswith("-header")):
                    return False
        return True

    def _enforce(self, arguments: list[Argument]) -> list[Argument]:
        compilers = self._compilers
        has_input = any(not argument.flag for argument in arguments)
        if compilers.foreign_cuda:
            arguments = [self._redirect(argument) for argument in arguments]
        if compilers.cxx11_abi is not None and has_input:
            arguments = [
                a for a in arguments if not (a.flag == "-D" and a.value.startswith(_ABI_MACRO))
            ]
            arguments.append(option("-D", f"{_ABI_MACRO}={int(compilers.cxx11_abi)}"))
        if any(word.endswith("-march=native") for word in words_of(arguments)):
            text = "the project compiles with -march=native, so the wheel may crash on other processors"
            self._session.notify_once(text, warning=True)
        return self._dialect.enforce(arguments, has_input=has_input)

    def _redirect(self, argument: Argument) -> Argument:
        foreign, home = self._compilers.foreign_cuda, str(self._compilers.cuda_home)
        if (
            argument.flag == "-D"
            or not foreign
            or not (match := foreign.search(" ".join(argument.words)))
        ):
            return argument
        self._session.notify_once(
            f"the project names {match[0]}; the cell's own toolkit takes its place"
        )
        value, *words = (
            foreign.sub(lambda _: home, word) for word in (argument.value, *argument.words)
        )
        return Argument(argument.flag, value, tuple(words))

    def _sources(self, arguments: Sequence[Argument]) -> list[Argument]:
        suffixes = (".cu", ".hip", *gcc.LANGUAGES)
        return [
            argument
            for argument in arguments
            if not argument.flag and argument.value.endswith(suffixes)
        ]

    def _recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        for name in _CHANGE_A_COMPILE:
            if self._call.env.get(name):
                raise NotUnderstood(f"{name} is set")
        recipe, depfile = self._dialect.recipe(arguments)
        source, output = self._call.cwd / recipe.source, self._call.cwd / recipe.output
        if not source.is_file():  # a pipe can be read only once
            raise NotUnderstood("its input is not a file")
        if not output.parent.is_dir() or recipe.output.endswith(("/", "/.")):
            raise NotUnderstood("its output's folder is missing")
        if output.is_symlink() or (
            output.exists() and (not output.is_file() or output.samefile(source))
        ):
            raise NotUnderstood("its output cannot simply be replaced")
        self._session.log_command("runs, step by step", [self._program, *words_of(arguments)])
        return recipe, depfile

    def _run_recipe(self, recipe: Recipe, depfile: Depfile | None) -> Reply:
        unit = Unit(recipe, self._call, self._session, self._runner)
        try:
            compiled = compile_unit(unit)
        except WrongReuse as error:
            self._session.tally.wrong.append(error.message)
            raise
        with replacing(self._call.cwd / recipe.output) as temporary:
            temporary.write_bytes(compiled.files[OBJECT].read())
        if depfile:
            lists = (
                text.dependencies(with_system_headers=depfile.has_system_headers)
                for text in unit.texts.values()
            )
            depfile.write(self._call.cwd, itertools.chain.from_iterable(lists))
        return Reply(stderr=compiled.messages)

    def _compile_each(self, arguments: Sequence[Argument], *, link: bool) -> Reply:
        """Take apart a call that compiles several files, or that compiles and links.

        It is all or nothing: the real compiler names its side outputs after the whole call.
        """
        sources = self._sources(arguments)
        others = [
            argument.value
            for argument in arguments
            if not argument.flag and argument not in sources
        ]
        # An "input" that does not exist is the value of a flag that is not known here.
        is_plain = all((self._call.cwd / name).exists() for name in others) if link else not others
        if not sources or not is_plain or any(a.flag in ("-x", "-MD", "-MMD") for a in arguments):
            raise NotUnderstood("it takes several files at once")
        places = {os.path.realpath(self._call.cwd / source.value) for source in sources}
        if os.path.realpath(self._call.cwd / _output_of(arguments)) in places:
            raise NotUnderstood("its output is one of its inputs")
        options = [argument for argument in arguments if argument.flag not in ("", "-o")]
        with tempfile.TemporaryDirectory(dir=self._compilers.temporary) as folder:
            objects = {
                source: option("", f"{folder}/{number}.o") for number, source in enumerate(sources)
            }
            recipes = []
            for source in sources:
                output = [option("-c"), option("-o", objects[source].value)] if link else []
                recipes.append(self._recipe([*options, source, *output]))
            replies = [self._run_recipe(*recipe) for recipe in recipes]
            if link:
                linked = [objects.get(argument, argument) for argument in arguments]
                replies.append(self._unsplit(self._with_stable_link(linked), "it is a link"))
        return Reply(
            replies[-1].status,
            "".join(r.stdout for r in replies),
            "".join(r.stderr for r in replies),
        )

    def _with_stable_link(self, arguments: Sequence[Argument]) -> list[Argument]:
        given = self._dialect.linker_words(arguments)
        words = (*stable_link_words(given), *self._compilers.linker_words)
        return [*arguments, *(option("-Xlinker", word) for word in words)]

    def _unsplit(self, arguments: Sequence[Argument], reason: str) -> Reply:
        """Give the call to the real compiler, once the machine has room for it."""
        call, label = self._call, self._compilers.paths.stable_path
        sources = self._sources(arguments)
        flags = {argument.flag for argument in arguments}
        if flags & {*_COMPILES, *_MAKES_NO_OBJECT, "-x"} or self._makes_only_precompiled_headers(
            arguments
        ):
            sources = [argument for argument in arguments if not argument.flag]
        output = _output_of(arguments)
        work = StepIdentity(
            self._compilers.project, label(output, call.cwd), call.tool if sources else "link"
        )
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as scratch:
            if sources:
                argv = self._dialect.whole_compile(arguments)
            else:
                argv = self._dialect.whole_link(arguments, Path(scratch))
            # A device link runs from a script that is gone afterwards, so its log has the call behind it.
            self._session.log_command(
                "runs", argv if sources else [self._program, *words_of(arguments)]
            )
            result = self._runner.run_command(work, Command(argv, call.cwd, call.env))
        if sources:
            self._session.count_unsplit(label(sources[0].value, call.cwd), reason)
        if not result.status and (call.cwd / output).is_file() and is_loadable(call.cwd / output):
            self._session.tally.linked.add(code_digest(call.cwd / output))
        status = result.status if result.status >= 0 else 128 - result.status
        return Reply(status, _text(result.stdout), _text(result.stderr))


def _output_of(arguments: Sequence[Argument]) -> str:
    return next(
        (argument.value for argument in reversed(arguments) if argument.flag == "-o"), "a.out"
    )


def _text(output: bytes) -> str:
    """As os.fsdecode, which on Windows refuses what cl says in the console's code page."""
    return output.decode(sys.getfilesystemencoding(), "surrogateescape")
