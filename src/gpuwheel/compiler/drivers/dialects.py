"""Holds what differs between gcc, nvcc and hipcc when one of their calls is answered."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuwheel.compiler.drivers import gcc, hip, nvcc
from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.device_link import write_link_script
from gpuwheel.compiler.drivers.hip_recipe import hip_recipe
from gpuwheel.compiler.drivers.nvcc_recipe import cuda_recipe
from gpuwheel.compiler.graph.recipe import Recipe, host_recipe
from gpuwheel.compiler.graph.steps import StepRunner
from gpuwheel.compiler.server.call import (
    Argument,
    Call,
    NotUnderstood,
    Reply,
    flags_of,
    inputs_of,
    last_value,
    option,
    words_of,
)
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Command

# With these flags, the user wants to see the compiler's own commands or intermediate files.
SHOWS_ITS_WORK = {"-v", "-keep", "-keep-dir", "-time", "-odir"}

# The real compilers do not get these variables. nvcc's are merged into the arguments, and ROCm's
# name the launchers' folder, where hipcc would find a launcher again.
_HIDDEN_VARIABLES = (*nvcc.FLAG_VARIABLES, "ROCM_PATH", "HIP_PATH")


class Gcc:
    """One call of gcc or g++. The classes for the other compilers override what differs."""

    why_never_split = ""  # If this is set, every call goes to the real compiler whole.

    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._original_env = call.env
        self._session = session
        self._runner = runner
        self._compilers = session.compilers
        env = {name: value for name, value in call.env.items() if name not in _HIDDEN_VARIABLES}
        self.call = replace(call, env=env)
        self.program = str(self._compilers.programs[call.tool])

    def parse(self) -> list[Argument]:
        """Return the call's arguments, with those from options files. May raise NotUnderstood."""
        return gcc.parse(self.call.arguments, self.call.cwd)

    def untouched(self) -> Reply:
        """Hand the call to the real compiler unchanged, because its arguments cannot be read."""
        return Reply(exec=[self.program, *self.call.arguments], env=self.call.env)

    def enforce(self, arguments: list[Argument]) -> list[Argument]:
        """Return the arguments with the cell's GPU targets and host compiler, where those apply."""
        return arguments

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        """Return the steps of a call that compiles one file, or raise NotUnderstood."""
        understood = gcc.as_compile(arguments, self.call.tool)
        return host_recipe(self.program, understood), understood.depfile

    def linker_words(self, arguments: Sequence[Argument]) -> Iterable[str]:
        """Return the words that the call passes on to the linker."""
        return gcc.linker_words(arguments)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        """Return the command for a compile that is not split into steps."""
        # The project's own prefix maps come after gpuwheel's, so that they win.
        return [self.program, *self._compilers.paths.prefix_maps(), *words_of(arguments)]

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        """Return the command for a link. It may use the folder `scratch` while it runs."""
        return [self.program, *words_of(arguments)]

    def _listing(self, words: Sequence[str], **variables: str) -> str:
        """Run the compiler with `words`, which make it list its steps, and return the list."""
        if any("\n" in word for word in words):
            raise NotUnderstood("an argument has a line break")
        env = {**self.call.env, **variables}
        result = self._runner.host.run(Command([self.program, *words], self.call.cwd, env))
        if result.status:
            raise NotUnderstood(f"{self.call.tool} refuses it")
        return os.fsdecode(result.stderr)


class Nvcc(Gcc):
    """One call of nvcc, with gcc as its host compiler."""

    def parse(self) -> list[Argument]:
        return nvcc.parse(self.call.arguments, self.call.cwd, self._original_env)

    def untouched(self) -> Reply:
        env = dict(self.call.env)
        for name in nvcc.FLAG_VARIABLES:
            if name in self._original_env:
                env[name] = self._original_env[name].replace(nvcc.GUARD, "")
        return Reply(exec=[self.program, *self.call.arguments], env=env)

    def enforce(self, arguments: list[Argument]) -> list[Argument]:
        if inputs_of(arguments):
            arguments, change = self._compilers.archs.apply(arguments)
            self._session.notify_once(change)
        host_compiler = self._compilers.msvc or self._compilers.programs["g++"]
        others = [argument for argument in arguments if argument.flag != "-ccbin"]
        return [option("-ccbin", str(host_compiler)), *others]

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        cwd, keep = self.call.cwd, self._runner.scratch
        toolkit = Path(self.program).parents[1]
        listing = self._dry_run(nvcc.for_listing(arguments), keep)
        stable_path = partial(self._compilers.paths.stable_path, cwd=cwd)
        recipe = cuda_recipe(listing, str(keep), cwd, toolkit, stable_path)
        return recipe, nvcc.depfile(arguments, recipe.output)

    def linker_words(self, arguments: Sequence[Argument]) -> Iterable[str]:
        return nvcc.linker_words(arguments)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        argv = [self.program]
        for flag in self._compilers.paths.prefix_maps():
            # nvcc splits the value of -Xcompiler at commas and spaces, so only plain paths work.
            if re.fullmatch(r"[\w/.+=-]+", flag):
                argv.append(f"-Xcompiler={flag}")
        return argv + words_of(arguments)

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        """Return a script that links reproducibly (see `device_link.py`), or the plain command."""
        plain = super().whole_link(arguments, scratch)
        if flags_of(arguments) & {*SHOWS_ITS_WORK, "-run", "-lib"}:
            return plain
        # A listing names the intermediate files of each input after its stem, so those must differ.
        inputs = [Path(argument.value) for argument in inputs_of(arguments)]
        stems = [path.stem for path in inputs if path.suffix not in (".o", ".a", ".so")]
        if len(set(stems)) != len(stems):
            return plain
        try:
            listing = self._dry_run(arguments, scratch)
        except NotUnderstood:
            return plain
        return ["sh", "-e", str(write_link_script(listing, self.call.cwd, scratch))]

    def _dry_run(self, arguments: Sequence[Argument], keep: Path) -> str:
        return self._listing(["--dryrun", "--keep", "--keep-dir", str(keep), *words_of(arguments)])


class NvccWithMsvc(Nvcc):
    """One call of nvcc on Windows.

    cl has no way to keep paths and times out of its objects, so none of them can be reused.
    """

    why_never_split = "nothing is reused with MSVC"

    def enforce(self, arguments: list[Argument]) -> list[Argument]:
        # Without this flag, nvcc sets up the headers of the newest MSVC, whichever cl it is given.
        others = [argument for argument in arguments if argument.flag != "-use-local-env"]
        return super().enforce([option("--use-local-env"), *others])

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        return [self.program, *words_of(arguments)]

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        return self.whole_compile(arguments)


class Hipcc(Gcc):
    """One call of hipcc, or of AMD's clang, which CMake's HIP language calls directly."""

    def parse(self) -> list[Argument]:
        return hip.parse(self.call.arguments, self.call.cwd)

    def enforce(self, arguments: list[Argument]) -> list[Argument]:
        is_for_a_gpu = self.call.tool == "hipcc" or hip.is_for_a_gpu(arguments)
        if is_for_a_gpu and inputs_of(arguments):
            arguments, change = hip.fit_targets(arguments, self._compilers.archs)
            self._session.notify_once(change)
        return arguments

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        source = Path(inputs_of(arguments)[0].value)
        output = last_value(arguments, "-o", default=f"{source.stem}.o")
        if output in ("-", os.devnull):
            raise NotUnderstood("its output")
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as keep:
            listing = self._listing(hip.for_listing(arguments, Path(keep)), TMPDIR=keep)
        tools = self._compilers.rocm_folders
        recipe = hip_recipe(listing, Path(keep), output, self.call.cwd, tools)
        return recipe, gcc.depfile(arguments, output)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        argv = super().whole_compile(arguments)
        if len(inputs_of(arguments)) > 1 or not hip.is_for_a_gpu(arguments):
            return argv
        # clang would make the file's id from its path, so it is given one that is the same in every
        # folder, and still differs between the objects of a library.
        cwd = self.call.cwd
        files = []
        for argument in arguments:
            if argument.is_input or argument.flag == "-o":
                files.append(self._compilers.paths.stable_path(argument.value, cwd))
        name = digest_of(self._compilers.project, files)
        number = self._session.claim(name, digest_of(cwd, self.call.arguments))
        return [*argv, f"-cuid={digest_of(name, number)[:16]}"]


_DIALECTS = {"gcc": Gcc, "g++": Gcc, "nvcc": Nvcc, "hipcc": Hipcc, "amdclang++": Hipcc}


def dialect_for(call: Call, session: Session, runner: StepRunner) -> Gcc:
    """Return the object that knows the command line of the compiler that was called."""
    if session.compilers.msvc:
        return NvccWithMsvc(call, session, runner)
    return _DIALECTS[call.tool](call, session, runner)
