"""Gives `exec` the switches that a build of the same cell would turn on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv, open_build_env
from gpuwheel.build.cell_tools import CellTools
from gpuwheel.build.run import Run
from gpuwheel.build.switches.changes import Changes
from gpuwheel.build.switches.files import files_of
from gpuwheel.build.switches.search import SwitchSearch, users_values
from gpuwheel.build.workspace import Workspace
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.core.files import digest_of
from gpuwheel.core.tree import remove_tree
from gpuwheel.settings.model import CellSettings


def changes_for_exec(
    run: Run, cell: Cell, settings: CellSettings, cell_tools: CellTools, lasting: Workspace
) -> Changes:
    """Return the cell's changes. A trial takes seconds, so `lasting` keeps its result."""
    if not run.project.settings.build_wheels:
        return Changes()
    search = SwitchSearch(run, cell, settings)
    path = lasting.root / f"switches-{_digest(run, settings)}.json"
    if path.is_file():
        changes = Changes.read(path)
        for note in changes.notes:
            run.machine.emit(Notice(note, cell.id))
        return changes
    search.restore_instructions({})
    if not search.may_turn_something_on:
        return search.changes

    has_configured = False

    @contextmanager
    def prepare(stage: str) -> Iterator[BuildEnv]:
        nonlocal has_configured
        has_configured = False
        run.machine.emit(StageStarted(cell.id, stage))
        workspace = Workspace(run.project.folder / cell.id)
        remove_tree(workspace.root)
        source = run.project.snapshot.copy_to(workspace.source)
        with open_build_env(run, cell, settings, cell_tools, workspace, source) as build_env:
            backend.install_requirements(build_env)
            has_configured = True
            yield search.applied_to(build_env)

    log = lasting.root / "trial.log"
    # The user may have come to find out why the build fails, so no failure stops the command.
    try:
        while search.may_turn_something_on:
            try:
                search.try_out(prepare, log, is_watched=False)
                break
            except GpuwheelError as error:
                if not search.remedies(error):
                    raise
    except GpuwheelError:
        note = f"a trial made no GPU code, so a switch may be missing; see {log}"
        run.machine.emit(Notice(note, cell.id))
        search.changes = replace(search.changes, notes=[*search.changes.notes, note])
        if not has_configured:  # A download that has failed may succeed the next time.
            return search.changes
    search.changes.write(path)
    return search.changes


def _digest(run: Run, settings: CellSettings) -> str:
    """Return a digest of what a trial's result depends on."""
    files = files_of(run.project.snapshot)
    texts = [repr(files.pyproject)]
    texts += [script.text for script in files.cmake.values()]
    texts += [script.text for script in files.scripts]
    texts += [files.text(path) for path in files.paths if path.name.startswith("meson")]
    texts += [repr(users_values(settings)), repr(settings.waive)]
    texts += [*settings.cuda_libraries, settings.torch_environment]
    texts += [each.text for each in (*settings.build_requires, *settings.conda_packages)]
    return digest_of(*texts)[:16]
