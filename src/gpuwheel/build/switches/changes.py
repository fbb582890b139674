"""What gpuwheel adds to a cell's build, and how that reaches the project's build system."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.switches.files import files_of
from gpuwheel.build.switches.probes import show_gpus
from gpuwheel.build.switches.switch import Switch
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.template import Template


@dataclass(frozen=True)
class Changes:
    """The switches that are turned on for one cell."""

    variables: Mapping[str, str] = field(default_factory=dict)
    cmake: Sequence[str] = ()  # Each is an argument such as -DUSE_CUDA=ON.
    meson: Sequence[str] = ()
    shows_gpus: bool = False
    notes: Sequence[str] = ()  # These have told the user about them.

    def with_switch(self, switch: Switch) -> Self:
        if switch.kind == "cmake":
            return replace(self, cmake=[*self.cmake, f"-D{switch}"])
        if switch.kind == "meson":
            return replace(self, meson=[*self.meson, f"-D{switch}"])
        return replace(self, variables={**self.variables, switch.name: switch.value})

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return what `write` has left at `path`, or no changes if there is no such file."""
        if not path.is_file():
            return cls()
        return cls(**json.loads(path.read_bytes()))

    def applied_to(self, build_env: BuildEnv) -> BuildEnv:
        """Return `build_env` with these changes, and put what they need into its shim."""
        env = {**build_env.env, **self.variables}
        cmake = list(self.cmake)
        if self.shows_gpus:
            variables, arguments = show_gpus(build_env)
            env |= variables
            cmake += arguments
        files = files_of(build_env.run.project.snapshot)
        if cmake and files.heeds_cmake_args:  # The user's own arguments stay last, and so win.
            env["CMAKE_ARGS"] = " ".join([*cmake, env.get("CMAKE_ARGS", "")]).strip()
        elif cmake:
            _wrap(build_env, "cmake", cmake)

        settings = build_env.settings
        if self.meson:
            # The wrapper serves `exec`, and the setting serves a project that brings its own meson.
            _wrap(build_env, "meson", self.meson)
            given = settings.config_settings.get("setup-args", ())
            setup_args = {"setup-args": (*map(Template, self.meson), *given)}
            settings = replace(settings, config_settings={**settings.config_settings, **setup_args})
        return replace(build_env, env=env, settings=settings)


def _wrap(build_env: BuildEnv, program: str, options: Sequence[str]) -> None:
    folder = build_env.workspace.shim / "bin"
    script = Path(__file__).with_name("wrapper.py")
    arguments = [program, str(folder), *options, "--"]
    SYSTEM.write_python_program(SYSTEM.program(folder, program), script, arguments)
