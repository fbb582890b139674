"""Runs shell commands with a cell's real compilers behind the launcher, and keeps what the coordinator reports."""

import hashlib
import itertools
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.build.bench import open_bench
from gpuwheel.build.kit import gather
from gpuwheel.build.run import Resources, Source, open_run
from gpuwheel.build.workspace import Workspace
from gpuwheel.cli.folders import tools_dir
from gpuwheel.core.events import Notice, StepFinished
from gpuwheel.core.host import Command
from gpuwheel.hosts.local import LocalHost
from gpuwheel.matrix.plan import make_plan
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


@dataclass
class Workshop:
    """Every command runs in a new folder, with the one cache. $PYINC holds the -I flag for Python's headers."""

    root: Path
    _numbers: itertools.count = field(default_factory=itertools.count)

    def run(self, files, script, *, status=0, mode="reuse", resources=None, **keys):
        number, events = next(self._numbers), []
        folder = write_files(self.root / ("x" * number) / f"source{number}", files)
        flags = [("test", key.replace("_", "-"), value) for key, value in (DEFAULTS | keys).items()]
        settings = load_settings(None, None, flags)
        (cell,) = make_plan(settings, Project()).cells
        given = {"cache": self.root / "cache", "jobs": 2, "memory": 16 << 30, "cache_size": 1 << 30, "mode": mode}
        limits = Resources(tools_dir(), **given | (resources or {}))
        with open_run(Source(Folder(folder), "", ()), settings, limits, LocalHost(), events.append) as run:
            kit = gather(run, cell, settings, {})
            with open_bench(run, cell, settings, kit, Workspace(run.folder / "cell"), folder) as bench:
                env = {**bench.env, "PYINC": f"-I{kit.python.include}"}
                result = run.host.run(Command(["sh", "-ec", script], folder, env))
        assert result.status == status, result.output
        steps = [event for event in events if isinstance(event, StepFinished)]
        return Done(
            folder, result.output, steps, [event.text for event in events if isinstance(event, Notice) and event.cell]
        )

    def run_as_if_fresh(self, files, script, **keys):
        """Run with the cache, and show that k.o comes out as it does without."""
        cached = self.run(files, script, **keys)
        assert cached.digest() == self.run(files, script, mode="fresh", **keys).digest()
        return cached
