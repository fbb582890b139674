"""Answers one compiler call: applies the cell's policy, and splits the call if it is understood."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuwheel.compiler import gcc, nvcc
from gpuwheel.compiler.call import Argument, Call, NotUnderstood, Reply, words_of
from gpuwheel.compiler.depfile import Depfile
from gpuwheel.compiler.device_link import link_script
from gpuwheel.compiler.history import Work
from gpuwheel.compiler.linking import stable_link_words
from gpuwheel.compiler.recipe import OBJECT, Recipe, cuda_recipe, host_recipe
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
_SHOWS_ITS_WORK = {"-v", "-keep", "-keep-dir", "-time", "-odir"}
_ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"


def _word(flag: str, value: str = "") -> Argument:
    return Argument(flag, value, tuple(filter(None, (flag, value))))


class Dispatch:
    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._given = call
        self._call = replace(call, env={k: v for k, v in call.env.items() if k not in nvcc.FLAG_VARIABLES})
        self._session, self._runner = session, runner
        self._compilers = session.compilers
        self._program = str(self._compilers.programs[call.tool])
        self._is_nvcc = call.tool == "nvcc"

    def reply(self) -> Reply:
        call = self._given
        try:
            parsed = (
                nvcc.parse(call.arguments, call.cwd, call.env) if self._is_nvcc else gcc.parse(call.arguments, call.cwd)
            )
        except (NotUnderstood, ValueError):
            return Reply(exec=[self._program, *call.arguments], env=self._call.env)
        arguments = self._enforce(parsed)
        flags = {argument.flag for argument in arguments}
        if "" not in flags or flags & _ONLY_PRINTS or _word("", "-") in arguments:
            return Reply(exec=[self._program, *words_of(arguments)], env=self._call.env)
        if special := flags & (_MAKES_NO_LIBRARY | _SHOWS_ITS_WORK):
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
            arguments.append(_word("-D", f"{_ABI_MACRO}={int(compilers.cxx11_abi)}"))
        if any(word.endswith("-march=native") for word in words_of(arguments)):
            text = "the project compiles with -march=native, so the wheel may crash on other processors"
            self._session.say_once(text, warning=True)
        if not self._is_nvcc:
            return arguments
        if has_input:
            arguments, change = compilers.archs.apply(arguments)
            self._session.say_once(change)
        return [
            _word("-ccbin", str(compilers.programs["g++"])),
            *(a for a in arguments if a.flag != "-ccbin"),
        ]

    def _redirect(self, argument: Argument) -> Argument:
        foreign, home = self._compilers.foreign_cuda, str(self._compilers.cuda_home)
        if argument.flag == "-D" or not foreign or not (match := foreign.search(" ".join(argument.words))):
            return argument
        self._session.say_once(f"the project names {match[0]}; the cell's own toolkit takes its place")
        value, *words = (foreign.sub(lambda _: home, word) for word in (argument.value, *argument.words))
        return Argument(argument.flag, value, tuple(words))

    def _sources(self, arguments: Sequence[Argument]) -> list[Argument]:
        suffixes = (".cu", *gcc.LANGUAGES)
        return [argument for argument in arguments if not argument.flag and argument.value.endswith(suffixes)]

    def _compile(self, arguments: Sequence[Argument]) -> Reply:
        try:
            recipe, depfile = self._cuda_recipe(arguments) if self._is_nvcc else self._host_recipe(arguments)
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

    def _host_recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        understood = gcc.as_compile(arguments, self._call.tool)
        return host_recipe(self._program, understood), understood.depfile

    def _listing(self, words: Sequence[str], keep: Path) -> str:
        argv = [self._program, "--dryrun", "--keep", "--keep-dir", str(keep), *words]
        if (listing := self._runner.host.run(Command(argv, self._call.cwd, self._call.env))).status:
            raise NotUnderstood("nvcc refuses it")
        return os.fsdecode(listing.stderr)

    def _cuda_recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        cwd, keep, toolkit = self._call.cwd, self._runner.scratch, Path(self._program).parents[1]
        listing = self._listing(words_of(nvcc.for_listing(arguments)), keep)
        recipe = cuda_recipe(listing, str(keep), cwd, toolkit, lambda path: self._compilers.paths.label(path, cwd))
        return recipe, nvcc.depfile(arguments, recipe.output)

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
            objects = {source: _word("", f"{folder}/{number}.o") for number, source in enumerate(sources)}
            replies = []
            for source in sources:
                output = [_word("-c"), _word("-o", objects[source].value)] if link else []
                replies.append(self._compile([*options, source, *output]))
                if replies[-1].status:
                    break
            else:
                if link:
                    replies.append(self._link([objects.get(argument, argument) for argument in arguments]))
        return Reply(replies[-1].status, "".join(r.stdout for r in replies), "".join(r.stderr for r in replies))

    def _link(self, arguments: Sequence[Argument]) -> Reply:
        given = (nvcc if self._is_nvcc else gcc).linker_words(arguments)
        stable = [_word("-Xlinker", word) for word in stable_link_words(given)]
        return self._unsplit([*arguments, *stable])

    def _whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        maps = self._compilers.paths.prefix_maps()
        if self._is_nvcc:  # which splits such a value at commas and spaces
            maps = [f"-Xcompiler={flag}" for flag in maps if not re.search(r"[^\w/.+=-]", flag)]
        return [self._program, *words_of(arguments), *maps]

    def _whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        if self._is_nvcc and not {argument.flag for argument in arguments} & {*_SHOWS_ITS_WORK, "-run", "-lib"}:
            with suppress(NotUnderstood):
                return ["sh", "-ec", link_script(self._listing(words_of(arguments), scratch), self._call.cwd, scratch)]
        return [self._program, *words_of(arguments)]

    def _unsplit(self, arguments: Sequence[Argument], reason: str = "it takes several files at once") -> Reply:
        """Give the call to the real compiler, once the machine has room for it."""
        call, sources, label = self._call, self._sources(arguments), self._compilers.paths.label
        output = next((argument.value for argument in arguments if argument.flag == "-o"), "a.out")
        work = Work(self._compilers.project, label(output, call.cwd), call.tool if sources else "link")
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as scratch:
            argv = self._whole_compile(arguments) if sources else self._whole_link(arguments, Path(scratch))
            result = self._runner.run_command(work, Command(argv, call.cwd, call.env))
        if sources:
            self._session.count_unsplit(label(sources[0].value, call.cwd), reason)
        if not result.status and (call.cwd / output).is_file() and is_loadable(call.cwd / output):
            self._session.tally.linked.add(code_digest(call.cwd / output))
        status = result.status if result.status >= 0 else 128 - result.status
        return Reply(status, os.fsdecode(result.stdout), os.fsdecode(result.stderr))
