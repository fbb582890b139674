"""Makes sure that a run of a combined wheel tests the build that its record will name."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from gpuwheel.core.cell import Accelerator
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.host import last_line
from gpuwheel.testing.errors import NotRun
from gpuwheel.testing.runners.base import Runner
from gpuwheel.wheels.choice import build_for, torch_build_of
from gpuwheel.wheels.combined import Build, Contents


@dataclass(frozen=True)
class BuildUnderTest:
    """One build of a combined wheel, and the runner on which it is tested."""

    runner: Runner
    contents: Contents
    build: Build

    def require_its_torch(self, python: str, env: Mapping[str, str] | None = None) -> None:
        """Raise NotRun if the torch of `python` calls for another build, or for none."""
        try:
            answer = self.runner.ask(python, "describe_torch", {}, env, "importing torch")
        except CommandError as error:
            raise NotRun(f"torch cannot be imported: {last_line(error.output)}") from None
        accelerator = Accelerator.parse(answer["accelerator"])
        version = Version(answer["version"])
        fitting = build_for(self.contents, version, accelerator, answer["cxx11_abi"])
        if fitting == self.build:
            return
        taken = f"takes the build {fitting.name}" if fitting else "fits no build"
        raise NotRun(f"the torch here, {version.public} for {accelerator.title}, {taken}")

    def require_chosen(self, python: str, env: Mapping[str, str], *, has_any_torch: bool) -> None:
        """Raise an error unless the installed wheel's loader takes this build.

        `has_any_torch` says that torch is whichever the machine had, and not one from the index of
        this build. Another choice then says nothing against the wheel.
        """
        request = {"loader": self.contents.loader}
        answer = self.runner.ask(python, "chosen_build", request, env, "choosing the build")
        chosen = answer["build"]
        if chosen == self.build.name:
            return
        if has_any_torch:
            self.require_its_torch(python, env)
        if not chosen:
            message = f"the wheel chose no build, where {self.build.name} was to be tested"
            raise CommandError(message, answer["error"])
        message = f"the wheel chose the build {chosen}, where {self.build.name} was to be tested"
        raise GpuwheelError(message, self._fix(chosen))

    def _fix(self, chosen: str) -> str:
        wanted = torch_build_of(self.build)
        for other in self.contents.builds:
            if other.name == chosen and torch_build_of(other) == wanted:
                return f"Both are for torch's {wanted} build. Combine only one of them."
        return f"Check that `torch-index` and the suite's `requires` give torch's {wanted} build."
