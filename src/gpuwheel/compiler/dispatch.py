"""Answers one compiler call: applies the cell's policy, and splits the call if it is understood."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.compiler import gcc
from gpuwheel.compiler.call import Argument, Call, NotUnderstood, Reply, option, words_of
from gpuwheel.compiler.dialects import DIALECTS, SHOWS_ITS_WORK, NvccWithMsvc
from gpuwheel.compiler.history import Work
from gpuwheel.compiler.linking import stable_link_words
from gpuwheel.compiler.recipe import OBJECT
from gpuwheel.compiler.reuse import WrongReuse
from gpuwheel.compiler.session import Session
from gpuwheel.compiler.steps import StepFailed, StepRunner
from gpuwheel.compiler.unit import Unit
from gpuwheel.compiler.without_python import compile_unit
from gpuwheel.core.files import replacing
from gpuwheel.core.host import Command
from gpuwheel.wheels.elf import code_digest, is_loadable

_COMPILES = {"-c", "-dc", "-dw"}
_MAKES_NO_LIBRARY = {"-S", "-fsyntax-only", "-r", "-ptx", "-cubin", "-fatbin", "-cuda", "-optix-ir", "-ltoir"}
_MAKES_NO_LIBRARY |= {"-dlink", "-lib", "-run"}
_ONLY_PRINTS = {"-E", "-M", "-MM", "-###", "-dryrun"}
_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"


class Dispatch:
    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._dialect = (NvccWithMsvc if session.compilers.msvc else DIALECTS[call.tool])(call, session, runner)
        self._call, self._program = self._dialect.call, self._dialect.program
        self._session, self._runner = session, runner
        self._compilers = session.compilers

    def reply(self) -> Reply:
        try:
            parsed = self._dialect.parse()
        except (NotUnderstood, ValueError):
            return Reply(exec=[self._program, *self._call.arguments], env=self._call.env)
        arguments = self._enforce(parsed)
        flags = {argument.flag for argument in arguments}
        if "" not in flags or flags & _ONLY_PRINTS or option("", "-") in arguments:
            return Reply(exec=[self._program, *words_of(arguments)], env=self._call.env)
        if self._dialect.why_whole:
            return self._unsplit(arguments, self._dialect.why_whole)
        if special := flags & (_MAKES_NO_LIBRARY | SHOWS_ITS_WORK):
            return self._unsplit(arguments, f"not understood: {min(special)}")
        if flags & _COMPILES and (len(self._sources(arguments)) < 2 or "-o" in flags):
            return self._compile(arguments)
        return self._compile_each(arguments, link=not flags & _COMPILES)

    def _enforce(self, arguments: list[Argument]) -> list[Argument]:
        compilers = self._compilers
        has_input = any(not argument.flag for argument in arguments)
        if compilers.foreign_cuda:
            arguments = [self._redirect(argument) for argument in arguments]
        if compilers.cxx11_abi is not None and has_input:
            arguments = [a for a in arguments if not (a.flag == "-D" and a.value.startswith(_ABI_MACRO))]
            arguments.append(option("-D", f"{_ABI_MACRO}={int(compilers.cxx11_abi)}"))
        if any(word.endswith("-march=native") for word in words_of(arguments)):
            text = "the project compiles with -march=native, so the wheel may crash on other processors"
            self._session.say_once(text, warning=True)
        return self._dialect.enforce(arguments, has_input=has_input)

    def _redirect(self, argument: Argument) -> Argument:
        foreign, home = self._compilers.foreign_cuda, str(self._compilers.cuda_home)
        if argument.flag == "-D" or not foreign or not (match := foreign.search(" ".join(argument.words))):
            return argument
        self._session.say_once(f"the project names {match[0]}; the cell's own toolkit takes its place")
        value, *words = (foreign.sub(lambda _: home, word) for word in (argument.value, *argument.words))
        return Argument(argument.flag, value, tuple(words))

    def _sources(self, arguments: Sequence[Argument]) -> list[Argument]:
        suffixes = (".cu", ".hip", *gcc.LANGUAGES)
        return [argument for argument in arguments if not argument.flag and argument.value.endswith(suffixes)]

    def _compile(self, arguments: Sequence[Argument]) -> Reply:
        try:
            recipe, depfile = self._dialect.recipe(arguments)
            if not (output := self._call.cwd / recipe.output).parent.is_dir():
                raise NotUnderstood("its output's folder is missing")
            unit = Unit(recipe, self._call, self._session, self._runner)
            compiled = compile_unit(unit)
        except NotUnderstood as doubt:
            return self._unsplit(arguments, f"not understood: {doubt}")
        except StepFailed as failure:
            if failure.is_the_machines:  # success by another way would give other bytes
                return Reply(
                    1, stderr=f"{failure.result.output}{self._call.tool}: error: out of memory or disk space\n"
                )
            # The real compiler words the error better, and may not fail at all: -Werror is stricter
            # on preprocessed text.
            return self._unsplit(arguments, "one of its steps failed")
        except WrongReuse as error:
            self._session.tally.wrong.append(error.message)
            raise
        with replacing(output) as temporary:
            temporary.write_bytes(compiled.files[OBJECT].read())
        if depfile:
            depfile.write(self._call.cwd, (path for text in unit.texts.values() for path in text.files))
        return Reply(stderr=compiled.messages)

    def _compile_each(self, arguments: Sequence[Argument], *, link: bool) -> Reply:
        """Take apart a call that compiles several files, or that compiles and links."""
        sources = self._sources(arguments)
        if not sources:
            return self._link(arguments)
        # An "input" that does not exist is the value of a flag that is not known here.
        if any(
            a.flag in ("-x", "-MD", "-MMD") or not (a.flag or (self._call.cwd / a.value).exists()) for a in arguments
        ):
            return self._link(arguments) if link else self._unsplit(arguments)
        options = [argument for argument in arguments if argument.flag not in ("", "-o")]
        with tempfile.TemporaryDirectory(dir=self._compilers.temporary) as folder:
            objects = {source: option("", f"{folder}/{number}.o") for number, source in enumerate(sources)}
            replies = []
            for source in sources:
                output = [option("-c"), option("-o", objects[source].value)] if link else []
                replies.append(self._compile([*options, source, *output]))
                if replies[-1].status:
                    break
            else:
                if link:
                    replies.append(self._link([objects.get(argument, argument) for argument in arguments]))
        return Reply(replies[-1].status, "".join(r.stdout for r in replies), "".join(r.stderr for r in replies))

    def _link(self, arguments: Sequence[Argument]) -> Reply:
        given = self._dialect.linker_words(arguments)
        stable = [option("-Xlinker", word) for word in (*stable_link_words(given), *self._compilers.linker_words)]
        return self._unsplit([*arguments, *stable])

    def _unsplit(self, arguments: Sequence[Argument], reason: str = "it takes several files at once") -> Reply:
        """Give the call to the real compiler, once the machine has room for it."""
        call, sources, label = self._call, self._sources(arguments), self._compilers.paths.label
        output = next((argument.value for argument in arguments if argument.flag == "-o"), "a.out")
        work = Work(self._compilers.project, label(output, call.cwd), call.tool if sources else "link")
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as scratch:
            argv = (
                self._dialect.whole_compile(arguments)
                if sources
                else self._dialect.whole_link(arguments, Path(scratch))
            )
            result = self._runner.run_command(work, Command(argv, call.cwd, call.env))
        if sources:
            self._session.count_unsplit(label(sources[0].value, call.cwd), reason)
        if not result.status and (call.cwd / output).is_file() and is_loadable(call.cwd / output):
            self._session.tally.linked.add(code_digest(call.cwd / output))
        status = result.status if result.status >= 0 else 128 - result.status
        return Reply(status, _text(result.stdout), _text(result.stderr))


def _text(output: bytes) -> str:
    """As os.fsdecode, which on Windows refuses what cl says in the console's code page."""
    return output.decode(sys.getfilesystemencoding(), "surrogateescape")
