"""Runs shell commands with a cell's real compilers behind the launcher, and keeps what the coordinator reports."""

import hashlib
import itertools
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.build.build_env import open_build_env
from gpuwheel.build.cell_tools import resolve_tools
from gpuwheel.build.machine import Resources, open_machine
from gpuwheel.build.project import Source, prepare_project
from gpuwheel.build.run import Run
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.events import CommandRan, HeadersTrimmed, Notice, StepFinished
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost
from gpuwheel.matrix.plan import make_plan
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.settings.loader import load_settings
from gpuwheel.sources.location import Folder
from gpuwheel.sources.project import Project
from gpuwheel.wheels.fatbin import find_containers
from gpuwheel.wheels.view import View
from support.files import write_files

DEFAULTS = {"python": "3.12", "cuda": "13.0", "archs": "9.0"}


@dataclass(frozen=True)
class Done:
    folder: Path
    output: str
    steps: list[StepFinished]
    notices: list[str]
    preprocessed: int  # how often the preprocessor ran
    trimmed: list[HeadersTrimmed]
    commands: list[str]  # the name of each command that ran, even if it failed

    @property
    def ran(self):
        return sorted(step.step for step in self.steps if not step.reused)

    def reason(self, name):
        (reason,) = {step.reason for step in self.steps if step.step == name}
        return reason

    def digest(self, name="k.o"):
        return hashlib.sha256((self.folder / name).read_bytes()).hexdigest()

    def targets(self, name="k.o"):
        with (self.folder / name).open("rb") as file:
            (container,) = find_containers(View(file), {})
        return str(container.targets)


def plain_environment(build_env):
    """The cell's variables, with its real compilers first on PATH."""
    folders = [str(program.parent) for program in build_env.session.compilers.programs.values()]
    return {**build_env.env, "PATH": ":".join([*folders, build_env.env["PATH"]]), "NVCC_APPEND_FLAGS": ""}


def times_preprocessed(build_env):
    return len(build_env.run.machine.coordinator.runner.history._this_run["preprocess"])


@dataclass
class CompilerHarness:
    """Every command runs in a new folder, with the one cache. $PYINC holds the -I flag for Python's headers."""

    root: Path
    _numbers: itertools.count = field(default_factory=itertools.count)

    @contextmanager
    def open(self, files, *, mode="reuse", resources=None, **keys):
        """Yield a cell that is ready for commands, and the list to which its events go."""
        number, events = next(self._numbers), []
        folder = write_files(self.root / ("x" * number) / f"source{number}", files)
        flags = [("test", key.replace("_", "-"), value) for key, value in (DEFAULTS | keys).items()]
        settings = load_settings(None, None, flags)
        (cell,) = make_plan(settings, Project()).cells
        given = {"cache": self.root / "cache", "jobs": 2, "memory": 16 << 30, "cache_size": 1 << 30, "mode": mode}
        limits = Resources(tools_dir(), **given | (resources or {}))
        with open_machine(limits, LocalHost(), events.append) as machine:
            run = Run(machine, prepare_project(Source(Folder(folder), "", ()), settings, machine))
            cell_tools = resolve_tools(run, cell, settings, {})
            workspace = Workspace(machine.folder / "cell")
            with open_build_env(run, cell, settings, cell_tools, workspace, folder) as build_env:
                yield build_env, events

    def run(self, files, script, *, status=0, plain=False, **keys):
        """With `plain`, the script's gcc, g++ and nvcc are the real ones, with no launcher in front."""
        with self.open(files, **keys) as (build_env, events):
            folder, env = build_env.project, plain_environment(build_env) if plain else build_env.env
            env = {**env, "PYINC": f"-I{build_env.cell_tools.python.include}"}
            result = build_env.run.machine.host.run(Command(["sh", "-ec", script], folder, env))
        assert result.status == status, result.output
        steps = [event for event in events if isinstance(event, StepFinished)]
        notices = [event.text for event in events if isinstance(event, Notice) and event.cell]
        trimmed = [event for event in events if isinstance(event, HeadersTrimmed)]
        commands = [event.step for event in events if isinstance(event, CommandRan)]
        return Done(folder, result.output, steps, notices, times_preprocessed(build_env), trimmed, commands)

    def run_as_if_fresh(self, files, script, **keys):
        """Run with the cache, and show that k.o comes out as it does without."""
        cached = self.run(files, script, **keys)
        assert cached.digest() == self.run(files, script, mode="fresh", **keys).digest()
        return cached
