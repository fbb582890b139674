"""Runs the user's own command inside a cell's toolchain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gpuwheel.build import backend
from gpuwheel.build.build_env import Bench, open_bench
from gpuwheel.build.cell_tools import gather
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.run import Run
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
class Ran:
    cell: Cell
    status: int
    folder: Path
    tally: Tally
    failed_command: str = ""


def lasting_workspace(run: Run, origin: str, name: str) -> Workspace:
    """It outlives the run, at one path for each project and `name`, since CMake remembers its compilers'."""
    workspace = Workspace(run.folder.parent / f"exec-{digest_of(origin)[:8]}-{name}")
    workspace.root.mkdir(exist_ok=True)
    return workspace


def run_attached(run: Run, argv: Sequence[str], folder: Path, env: Mapping[str, str], *, quiet: bool) -> int:
    """With `quiet`, the command's output all goes to stderr."""
    return run.host.run(Command(SYSTEM.as_typed(argv), folder, env, attached=True, only_stderr=quiet)).status


def run_in_kept_tree(run: Run, kept: KeptTree, argv: Sequence[str], *, quiet: bool) -> Ran:
    """Run `argv` in the tree as the failed build left it. Nothing is copied or installed again."""
    workspace = kept.workspace
    settings = kept.last_settings(run.settings.for_cell(kept.cell))
    kit = gather(run, kept.cell, settings, kept.locked)
    source = run.snapshot.root_in(workspace.source)
    with FileLock(kept.folder / "lock"), open_bench(run, kept.cell, settings, kit, workspace, source) as bench:
        return _run_on(bench, argv, quiet=quiet)


def run_in_cell(run: Run, cell: Cell, argv: Sequence[str], origin: str, in_place: Path | None, *, quiet: bool) -> Ran:
    workspace = lasting_workspace(run, origin, cell.id)
    settings = run.settings.for_cell(cell)
    kit = gather(run, cell, settings, {})
    with FileLock(workspace.root / "lock"):
        if not in_place:
            refresh_copy(run.snapshot.top, workspace.source, workspace.root / "copied")
        source = in_place or run.snapshot.root_in(workspace.source)
        with open_bench(run, cell, settings, kit, workspace, source) as bench:
            backend.install_requirements(bench)
            return _run_on(bench, argv, quiet=quiet)


def _run_on(bench: Bench, argv: Sequence[str], *, quiet: bool) -> Ran:
    bench.run.emit(StageStarted(bench.cell.id, f"running in {bench.project}"))
    words = [Template(word).render(bench.values) for word in argv]
    status = run_attached(bench.run, words, bench.project, bench.env, quiet=quiet)
    return Ran(bench.cell, status, bench.project, bench.session.tally, argv[0])
