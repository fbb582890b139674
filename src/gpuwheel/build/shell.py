"""Runs the user's own command inside a cell's toolchain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv, open_build_env
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.remedies.start import first_remedies
from gpuwheel.build.run import Run
from gpuwheel.build.switches.changes import Changes
from gpuwheel.build.switches.for_exec import changes_for_exec
from gpuwheel.build.switches.search import CHANGES_FILE
from gpuwheel.build.workspace import Workspace
from gpuwheel.compiler.server.session import Tally
from gpuwheel.core.cell import Cell
from gpuwheel.core.events import StageStarted
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Command
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import refresh_copy
from gpuwheel.settings.template import Template


@dataclass(frozen=True)
class ExecResult:
    """How a command or a task ended in one cell."""

    cell: Cell
    status: int
    folder: Path
    tally: Tally
    failed_command: str = ""


def lasting_workspace(run: Run, origin: str, name: str) -> Workspace:
    """Return a workspace that outlives the run.

    Its path is always the same for one project and `name`, since CMake remembers where its
    compilers are.
    """
    workspace = Workspace(run.machine.folder.parent / f"exec-{digest_of(origin)[:8]}-{name}")
    workspace.root.mkdir(exist_ok=True)
    return workspace


def run_attached(
    run: Run, argv: Sequence[str], folder: Path, env: Mapping[str, str], *, quiet: bool
) -> int:
    """Run `argv` on the user's terminal and return its status. `quiet` keeps it off stdout."""
    command = Command(SYSTEM.as_typed(argv), folder, env, attached=True, only_stderr=quiet)
    return run.machine.host.run(command).status


def run_in_kept_tree(run: Run, kept: KeptTree, argv: Sequence[str], *, quiet: bool) -> ExecResult:
    """Run `argv` in the tree as the failed build left it. Nothing is copied or installed again."""
    workspace = kept.workspace
    settings, cell_tools = kept.remedies.set_up(run, kept.cell, kept.locked)
    source = run.project.snapshot.root_in(workspace.source)
    with (
        FileLock(kept.folder / "lock"),
        open_build_env(run, kept.cell, settings, cell_tools, workspace, source) as build_env,
    ):
        changes = Changes.read(workspace.root / CHANGES_FILE)
        return _run_command(changes.applied_to(build_env), argv, quiet=quiet)


def run_in_cell(
    run: Run, cell: Cell, argv: Sequence[str], origin: str, in_place: Path | None, *, quiet: bool
) -> ExecResult:
    """Run `argv` in the cell's lasting copy of the source, or else in the folder `in_place`."""
    workspace = lasting_workspace(run, origin, cell.id)
    settings, cell_tools = first_remedies(run, cell, {}).set_up(run, cell, {})
    with FileLock(workspace.root / "lock"):
        if not in_place:
            refresh_copy(run.project.snapshot.top, workspace.source, workspace.root / "copied")
        changes = changes_for_exec(run, cell, settings, cell_tools, workspace)
        source = in_place or run.project.snapshot.root_in(workspace.source)
        with open_build_env(run, cell, settings, cell_tools, workspace, source) as build_env:
            backend.install_requirements(build_env)
            return _run_command(changes.applied_to(build_env), argv, quiet=quiet)


def _run_command(build_env: BuildEnv, argv: Sequence[str], *, quiet: bool) -> ExecResult:
    build_env.run.machine.emit(StageStarted(build_env.cell.id, f"running in {build_env.project}"))
    words = [Template(word).render(build_env.values) for word in argv]
    status = run_attached(build_env.run, words, build_env.project, build_env.env, quiet=quiet)
    return ExecResult(build_env.cell, status, build_env.project, build_env.session.tally, argv[0])
