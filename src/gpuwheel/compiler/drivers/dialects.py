"""What differs between gcc, nvcc and hipcc when a call of one is answered."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuwheel.compiler.drivers import gcc, hip, nvcc
from gpuwheel.compiler.drivers.depfile import Depfile
from gpuwheel.compiler.drivers.device_link import write_link_script
from gpuwheel.compiler.graph.recipe import Recipe, cuda_recipe, host_recipe
from gpuwheel.compiler.graph.steps import StepRunner
from gpuwheel.compiler.server.call import Argument, Call, NotUnderstood, Reply, option, words_of
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Command

SHOWS_ITS_WORK = {"-v", "-keep", "-keep-dir", "-time", "-odir"}

# These name the launcher's folder, where the real compilers would find themselves again.
_OWN_VARIABLES = (*nvcc.FLAG_VARIABLES, "ROCM_PATH", "HIP_PATH")


class Gcc:
    why_whole = ""  # why none of its calls is split into steps

    def __init__(self, call: Call, session: Session, runner: StepRunner) -> None:
        self._given, self._session, self._runner = call, session, runner
        self._compilers = session.compilers
        self.call = replace(
            call, env={k: v for k, v in call.env.items() if k not in _OWN_VARIABLES}
        )
        self.program = str(self._compilers.programs[call.tool])

    def parse(self) -> list[Argument]:
        return gcc.parse(self.call.arguments, self.call.cwd)

    def untouched(self) -> Reply:
        """Hand over a call whose arguments could not even be read."""
        return Reply(exec=[self.program, *self.call.arguments], env=self.call.env)

    def enforce(self, arguments: list[Argument], *, has_input: bool) -> list[Argument]:
        return arguments

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        understood = gcc.as_compile(arguments, self.call.tool)
        return host_recipe(self.program, understood), understood.depfile

    def linker_words(self, arguments: Sequence[Argument]) -> Iterable[str]:
        return gcc.linker_words(arguments)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        """The project's own prefix maps come after gpuwheel's, so that they win."""
        return [self.program, *self._compilers.paths.prefix_maps(), *words_of(arguments)]

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        return [self.program, *words_of(arguments)]

    def _listing(self, words: Sequence[str], **variables: str) -> str:
        if any("\n" in word for word in words):
            raise NotUnderstood("an argument has a line break")
        listing = self._runner.host.run(
            Command([self.program, *words], self.call.cwd, {**self.call.env, **variables})
        )
        if listing.status:
            raise NotUnderstood(f"{self.call.tool} refuses it")
        return os.fsdecode(listing.stderr)


class Nvcc(Gcc):
    def parse(self) -> list[Argument]:
        return nvcc.parse(self.call.arguments, self.call.cwd, self._given.env)

    def untouched(self) -> Reply:
        given = self._given.env
        flags = {
            name: given[name].replace(nvcc.GUARD, "")
            for name in nvcc.FLAG_VARIABLES
            if name in given
        }
        return Reply(exec=[self.program, *self.call.arguments], env={**self.call.env, **flags})

    def enforce(self, arguments: list[Argument], *, has_input: bool) -> list[Argument]:
        if has_input:
            arguments, change = self._compilers.archs.apply(arguments)
            self._session.notify_once(change)
        host = self._compilers.msvc or self._compilers.programs["g++"]
        return [option("-ccbin", str(host)), *(a for a in arguments if a.flag != "-ccbin")]

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        cwd, keep, toolkit = self.call.cwd, self._runner.scratch, Path(self.program).parents[1]
        listing = self._dry_run(nvcc.for_listing(arguments), keep)
        recipe = cuda_recipe(
            listing,
            str(keep),
            cwd,
            toolkit,
            lambda path: self._compilers.paths.stable_path(path, cwd),
        )
        return recipe, nvcc.depfile(arguments, recipe.output)

    def linker_words(self, arguments: Sequence[Argument]) -> Iterable[str]:
        return nvcc.linker_words(arguments)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        # nvcc splits such a value at commas and spaces.
        maps = (
            flag
            for flag in self._compilers.paths.prefix_maps()
            if not re.search(r"[^\w/.+=-]", flag)
        )
        return [self.program, *(f"-Xcompiler={flag}" for flag in maps), *words_of(arguments)]

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        flags = {argument.flag for argument in arguments}
        # A listing names the intermediate files of each input after its stem.
        inputs = [Path(argument.value) for argument in arguments if not argument.flag]
        stems = [path.stem for path in inputs if path.suffix not in (".o", ".a", ".so")]
        if len(set(stems)) == len(stems) and not flags & {*SHOWS_ITS_WORK, "-run", "-lib"}:
            with suppress(NotUnderstood):
                return [
                    "sh",
                    "-e",
                    str(
                        write_link_script(self._dry_run(arguments, scratch), self.call.cwd, scratch)
                    ),
                ]
        return super().whole_link(arguments, scratch)

    def _dry_run(self, arguments: Sequence[Argument], keep: Path) -> str:
        return self._listing(["--dryrun", "--keep", "--keep-dir", str(keep), *words_of(arguments)])


class NvccWithMsvc(Nvcc):
    """cl has no way to keep paths and times out of its objects, so no key could vouch for one."""

    why_whole = "nothing is reused with MSVC"

    def enforce(self, arguments: list[Argument], *, has_input: bool) -> list[Argument]:
        # Without this flag, nvcc sets up the headers of the newest MSVC, whichever cl it is given.
        rest = [argument for argument in arguments if argument.flag != "-use-local-env"]
        return super().enforce([option("--use-local-env"), *rest], has_input=has_input)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        return [self.program, *words_of(arguments)]

    def whole_link(self, arguments: Sequence[Argument], scratch: Path) -> list[str]:
        return self.whole_compile(arguments)


class Hipcc(Gcc):
    """Also AMD's clang itself, which CMake's HIP language insists on."""

    def parse(self) -> list[Argument]:
        return hip.parse(self.call.arguments, self.call.cwd)

    def enforce(self, arguments: list[Argument], *, has_input: bool) -> list[Argument]:
        if has_input and (self.call.tool == "hipcc" or _is_for_a_gpu(arguments)):
            arguments, change = hip.fit_targets(arguments, self._compilers.archs)
            self._session.notify_once(change)
        return arguments

    def recipe(self, arguments: Sequence[Argument]) -> tuple[Recipe, Depfile | None]:
        source = next(argument.value for argument in arguments if not argument.flag)
        output = next(
            (a.value for a in reversed(arguments) if a.flag == "-o"), f"{Path(source).stem}.o"
        )
        if output in ("-", os.devnull):
            raise NotUnderstood("its output")
        with tempfile.TemporaryDirectory(dir=self._runner.scratch) as keep:
            listing = self._listing(hip.for_listing(arguments, Path(keep)), TMPDIR=keep)
        recipe = hip.hip_recipe(
            listing, Path(keep), output, self.call.cwd, self._compilers.rocm_folders
        )
        return recipe, gcc.depfile(arguments, output)

    def whole_compile(self, arguments: Sequence[Argument]) -> list[str]:
        inputs = [argument.value for argument in arguments if not argument.flag]
        if len(inputs) > 1 or not _is_for_a_gpu(arguments):
            return super().whole_compile(arguments)
        # clang's own id for the file would hold its path.
        paths, cwd = self._compilers.paths, self.call.cwd
        places = [
            paths.stable_path(argument.value, cwd)
            for argument in arguments
            if argument.flag in ("", "-o")
        ]
        name = digest_of(self._compilers.project, places)
        number = self._session.claim(name, digest_of(cwd, self.call.arguments))
        return [*super().whole_compile(arguments), f"-cuid={digest_of(name, number)[:16]}"]


def _is_for_a_gpu(arguments: Sequence[Argument]) -> bool:
    return any(
        a.flag in ("--offload-arch", "--hip-link")
        or (a.flag, a.value) == ("-x", "hip")
        or a.value.endswith(".hip")
        for a in arguments
    )


DIALECTS = {"gcc": Gcc, "g++": Gcc, "nvcc": Nvcc, "hipcc": Hipcc, "amdclang++": Hipcc}
