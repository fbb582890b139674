"""Answers one compiler call.

The cell's policy is applied to the arguments first. Then the call is answered in one of three ways:

- If it is fully understood, it is split into steps, which can be reused.
- Otherwise the real compiler runs it whole, when the machine has room.
- If it only prints, or uses its caller's streams, the launcher becomes the real compiler.

Under `--part`, a file of another part gets a placeholder instead (see `compiler/parts`).
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.dialects import SHOWS_ITS_WORK, dialect_for
from gpuwheel.compiler.drivers.linking import stable_link_words
from gpuwheel.compiler.drivers.torch_target import torch_targets
from gpuwheel.compiler.graph.recipe import OBJECT, Recipe
from gpuwheel.compiler.graph.steps import StepFailed, StepRunner, WrongReuse
from gpuwheel.compiler.graph.unit import Unit
from gpuwheel.compiler.parts.share import PROBE_PATH
from gpuwheel.compiler.reuse.ways import compile_unit
from gpuwheel.compiler.server.call import (
    Argument,
    Call,
    NeedsItsCaller,
    NotUnderstood,
    Reply,
    flags_of,
    input_file,
    inputs_of,
    last_value,
    names_a_stream,
    option,
    words_of,
)
from gpuwheel.compiler.server.policy import apply_policy
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import replacing
from gpuwheel.core.host import Command
from gpuwheel.core.torch_removed import removed_api_in
from gpuwheel.wheels.elf import code_digest, is_loadable

_A_STEP_FAILED = "one of its steps failed"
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
_NEVER_SPLIT = {*_MAKES_NO_OBJECT, *SHOWS_ITS_WORK, "-r", "-dlink", "-lib", "-run"}
_ONLY_PRINTS = {"-E", "-M", "-MM", "-###", "-dryrun"}
_SOURCE_SUFFIXES = (".cu", ".hip", *gcc.LANGUAGES)
# These make gcc write a file of its own, or run other programs than those that a step's key names.
_UNSAFE_VARIABLES = (
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
    "GCC_COMPARE_DEBUG",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
)


class _Refused(Exception):
    """The real compiler has found an error in a file, so its steps need no further try."""

    def __init__(self, source: str, reply: Reply) -> None:
        super().__init__(source)
        self.source = source
        self.reply = reply


class Dispatcher:
    """Works out the reply to one call."""

    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._dialect = dialect_for(call, session, runner)
        self._original_call = call
        self._call = self._dialect.call
        self._program = self._dialect.program
        self._session = session
        self._runner = runner.for_cell(session.cell, session.emit)
        self._compilers = session.compilers

    def reply(self) -> Reply:
        try:
            given = self._dialect.parse()
        except (NotUnderstood, OSError):
            self._session.tally.torch_targets.add(None)
            return self._dialect.untouched()
        if _sources_of(given):
            self._session.tally.torch_targets.update(torch_targets(given))
        arguments = self._dialect.enforce(apply_policy(given, self._session))
        try:
            reply = self._answer(arguments)
        except NeedsItsCaller:
            argv = [self._program, *words_of(arguments)]
            if inputs_of(arguments):  # A call such as --version is not worth logging.
                self._session.log_command("runs", argv)
            return Reply(exec=argv, env=self._call.env)
        if reply.status and self._session.share:
            self._session.share.note_failure(_compiled_inputs(arguments), self._call.cwd)
        self._note_result(arguments, reply)
        return reply

    def _note_result(self, arguments: Sequence[Argument], reply: Reply) -> None:
        """Tell the session which files have compiled, since a build script may hide a failure."""
        cwd, paths = self._call.cwd, self._compilers.paths
        if PROBE_PATH.search(paths.stable_path(_output_of(arguments), cwd)):
            return
        for source in _sources_of(arguments):
            path = Path(os.path.realpath(cwd / source.value))
            self._session.note_result(path, succeeded=not reply.status)

    def _answer(self, arguments: Sequence[Argument]) -> Reply:
        """Run the call in steps if possible, and otherwise whole."""
        flags = flags_of(arguments)
        only_prints = not inputs_of(arguments) or flags & _ONLY_PRINTS
        if only_prints or any(map(self._is_a_stream, arguments)):
            raise NeedsItsCaller
        if self._dialect.why_never_split:
            return self._run_whole(arguments, self._dialect.why_never_split)
        if flags & _NEVER_SPLIT:
            return self._run_whole(arguments, f"not understood: {min(flags & _NEVER_SPLIT)}")
        if _makes_only_precompiled_headers(arguments):
            return self._run_whole(arguments, "it makes a precompiled header")

        links = not flags & _COMPILES
        makes_several_objects = len(_sources_of(arguments)) > 1 and "-o" not in flags
        try:
            if links or makes_several_objects:
                return self._compile_each(arguments, link=links)
            recipe, depfile = self._recipe(arguments)
            return self._run_recipe(arguments, recipe, depfile)
        except NotUnderstood as error:
            reason = f"not understood: {error}"
        except _Refused as refused:
            reason = _A_STEP_FAILED
            if not (links or makes_several_objects):
                self._session.count_unsplit(refused.source, reason)
                return refused.reply
        except StepFailed as failure:
            if failure.is_machine_fault:  # A whole compile might work, but would give other bytes.
                message = f"{self._call.tool}: error: out of memory or disk space\n"
                return Reply(1, stderr=failure.result.output + message)
            if failure.is_code_error and removed_api_in(failure.result.output):
                # The real compiler would take as long again to say the same.
                return Reply(1, stderr=self._compilers.paths.restore(failure.result.output))
            # The real compiler words the error better, and may not fail at all: -Werror is stricter
            # on preprocessed text.
            reason = _A_STEP_FAILED
        if links:
            arguments = self._with_stable_link(arguments)
        return self._run_whole(arguments, reason)

    def _is_a_stream(self, argument: Argument) -> bool:
        """Whether the argument names one of the caller's open files, such as its standard input."""
        if argument == input_file("-") or any(map(names_a_stream, argument.words)):
            return True
        if not argument.is_input and argument.flag != "-o":
            return False
        path = self._call.cwd / argument.value
        if not os.path.islink(path):  # noqa: PTH114 (unlike Path.is_symlink, it never raises)
            return False
        return names_a_stream(str(path.readlink()))

    def _recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        """Return the steps of a call that compiles one file, or raise NotUnderstood."""
        for name in _UNSAFE_VARIABLES:
            if self._call.env.get(name):
                raise NotUnderstood(f"{name} is set")
        recipe, depfile = self._dialect.recipe(arguments)
        source = self._call.cwd / recipe.source
        output = self._call.cwd / recipe.output
        if not source.is_file():  # A pipe can be read only once.
            raise NotUnderstood("its input is not a file")
        if not output.parent.is_dir() or recipe.output.endswith(("/", "/.")):
            raise NotUnderstood("its output's folder is missing")
        if not _can_be_replaced(output, source):
            raise NotUnderstood("its output cannot simply be replaced")
        return recipe, depfile

    def _run_recipe(
        self, arguments: Sequence[Argument], recipe: Recipe, depfile: Depfile | None
    ) -> Reply:
        """Run or reuse the steps, and write the object file and the dependency file."""
        if self._leaves_out(arguments):
            if depfile:
                depfile.write(self._call.cwd, [recipe.source])
            return Reply()
        self._session.log_command("runs, step by step", [self._program, *words_of(arguments)])

        @cache
        def ask_real_compiler() -> None:
            reply = self._run_whole(arguments, None)
            if reply.status:
                raise _Refused(unit.source, reply)

        unit = Unit(recipe, self._call, self._session, self._runner, ask_real_compiler)
        try:
            compiled = compile_unit(unit)
        except WrongReuse as error:
            self._session.tally.wrong.append(error.message)
            raise
        with replacing(self._call.cwd / recipe.output) as temporary:
            temporary.write_bytes(compiled.files[OBJECT].read())
        if depfile:
            dependencies = unit.dependencies(with_system_headers=depfile.has_system_headers)
            depfile.write(self._call.cwd, dependencies)
        return Reply(stderr=compiled.messages)

    def _leaves_out(self, arguments: Sequence[Argument]) -> bool:
        """Whether this compile of one file is another part's, and has got its placeholder."""
        share = self._session.share
        if share is None or not share.leave_out(arguments, self._original_call):
            return False
        self._session.log_command("leaves out", [self._program, *words_of(arguments)])
        return True

    def _compile_each(self, arguments: Sequence[Argument], *, link: bool) -> Reply:
        """Split a call that compiles several files, or that compiles and links.

        Either every file is split into steps or none is, because the real compiler names its side
        outputs after the whole call.
        """
        self._check_can_compile_each(arguments, link=link)
        sources = _sources_of(arguments)
        options = [each for each in arguments if not each.is_input and each.flag != "-o"]
        with tempfile.TemporaryDirectory(dir=self._compilers.temporary) as folder:
            objects = {}
            for number, source in enumerate(sources):
                objects[source] = input_file(f"{folder}/{number}.o")
            recipes = []
            for source in sources:
                one_compile = [*options, source]
                if link:
                    one_compile += [option("-c"), option("-o", objects[source].value)]
                recipes.append((one_compile, *self._recipe(one_compile)))
            replies = [self._run_recipe(*each) for each in recipes]
            if link:
                with_objects = [objects.get(argument, argument) for argument in arguments]
                link_arguments = self._with_stable_link(with_objects)
                replies.append(self._run_whole(link_arguments, "it is a link"))
        stdout = "".join(reply.stdout for reply in replies)
        stderr = "".join(reply.stderr for reply in replies)
        return Reply(replies[-1].status, stdout, stderr)

    def _check_can_compile_each(self, arguments: Sequence[Argument], *, link: bool) -> None:
        """Raise NotUnderstood unless each source of the call can be compiled on its own."""
        cwd = self._call.cwd
        sources = _sources_of(arguments)
        others = [each.value for each in inputs_of(arguments) if each not in sources]
        # A link may have other inputs, such as objects. But an "input" that does not exist is the
        # value of a flag that is not known here.
        has_unknown_input = any(not link or not (cwd / name).exists() for name in others)
        if not sources or has_unknown_input or flags_of(arguments) & {"-x", "-MD", "-MMD"}:
            raise NotUnderstood("it takes several files at once")
        source_paths = {os.path.realpath(cwd / source.value) for source in sources}
        if os.path.realpath(cwd / _output_of(arguments)) in source_paths:
            raise NotUnderstood("its output is one of its inputs")

    def _with_stable_link(self, arguments: Sequence[Argument]) -> list[Argument]:
        """Add the cell's linker flags, and those that make the link reproducible."""
        given = self._dialect.linker_words(arguments)
        words = (*stable_link_words(given), *self._compilers.linker_words)
        added = [option("-Xlinker", word) for word in words]
        return [*arguments, *added]

    def _run_whole(self, arguments: Sequence[Argument], reason: str | None) -> Reply:
        """Give the call to the real compiler, once the machine has room for it.

        `reason` is why the call is not split into steps, or None if it may be split after all.
        """
        call, paths = self._call, self._compilers.paths
        sources = _compiled_inputs(arguments)
        share = self._session.share
        if _makes_one_object(arguments) and self._leaves_out(arguments):
            return Reply()
        if share and not sources:
            arguments = share.link(arguments, call.cwd)
        output = _output_of(arguments)
        tool = call.tool if sources else "link"
        name = paths.stable_path(sources[0].value if sources else output, call.cwd)
        identity = StepIdentity(self._compilers.project, name, tool)
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as scratch:
            if sources:
                argv = self._dialect.whole_compile(arguments)
                self._session.log_command("runs", argv)
            else:
                argv = self._dialect.whole_link(arguments, Path(scratch))
                # A device link runs from a temporary script, so the log shows the call behind it.
                self._session.log_command("runs", [self._program, *words_of(arguments)])
            result = self._runner.run_command(identity, Command(argv, call.cwd, call.env))
        if sources and reason:
            self._session.count_unsplit(name, reason)
        output_path = call.cwd / output
        if not result.status and output_path.is_file() and is_loadable(output_path):
            self._session.tally.linked.add(code_digest(output_path))
        status = result.status
        if status < 0:  # A signal ended it, and is reported as a shell would report it.
            status = 128 - status
        return Reply(status, _decode(result.stdout), _decode(result.stderr))


def _sources_of(arguments: Sequence[Argument]) -> list[Argument]:
    """Return the inputs whose suffix is that of a C, C++, CUDA or HIP file."""
    return [each for each in inputs_of(arguments) if each.value.endswith(_SOURCE_SUFFIXES)]


def _compiled_inputs(arguments: Sequence[Argument]) -> list[Argument]:
    """Return the inputs that the call compiles. A call that only links has none."""
    compiles_every_input = flags_of(arguments) & {*_COMPILES, *_MAKES_NO_OBJECT, "-x"}
    if compiles_every_input or _makes_only_precompiled_headers(arguments):
        return inputs_of(arguments)
    return _sources_of(arguments)


def _makes_one_object(arguments: Sequence[Argument]) -> bool:
    flags = flags_of(arguments)
    if not flags & _COMPILES or flags & _MAKES_NO_OBJECT:
        return False
    has_one_source = len(inputs_of(arguments)) == len(_sources_of(arguments)) == 1
    return has_one_source and not _makes_only_precompiled_headers(arguments)


def _makes_only_precompiled_headers(arguments: Sequence[Argument]) -> bool:
    language = "none"
    for argument in arguments:
        if argument.flag == "-x":
            language = argument.value
        elif argument.is_input:
            by_suffix = language == "none" and argument.value.endswith(gcc.HEADER_SUFFIXES)
            if not (by_suffix or language.endswith("-header")):
                return False
    return True


def _can_be_replaced(output: Path, source: Path) -> bool:
    """Whether renaming a new file to `output` has the same effect as writing to it."""
    if output.is_symlink():
        return False
    if not output.exists():
        return True
    return output.is_file() and not output.samefile(source)


def _output_of(arguments: Sequence[Argument]) -> str:
    return last_value(arguments, "-o", default="a.out")


def _decode(output: bytes) -> str:
    """Decode a compiler's output. On Windows, os.fsdecode refuses the code page that cl uses."""
    return output.decode(sys.getfilesystemencoding(), "surrogateescape")
