"""Sets a cell up for work: its venv, its variables, and launchers in place of its compilers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.build import variables
from gpuwheel.build.cell_tools import CellTools
from gpuwheel.build.compilers import describe_compilers, path_map
from gpuwheel.build.default_folders import redirect_default_folders
from gpuwheel.build.run import Run
from gpuwheel.build.shim import path_without_cuda, write_shim
from gpuwheel.build.workspace import Workspace
from gpuwheel.compiler.drivers import nvcc
from gpuwheel.compiler.server.session import Session
from gpuwheel.core.cell import Cell
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.template import cell_values
from gpuwheel.toolchain.python.venv import Venv


@dataclass(frozen=True)
class BuildEnv:
    """Everything that a command needs in order to run in one cell."""

    run: Run
    cell: Cell
    settings: CellSettings
    cell_tools: CellTools
    workspace: Workspace
    project: Path  # This is the project's folder in the tree that is being built.
    venv: Venv
    session: Session
    values: Mapping[str, str]  # These fill the fields of templates, such as {python}.
    env: Mapping[str, str]
    steps_taken: set[str] = field(default_factory=set)  # These are from `recorded_steps`.


@contextmanager
def open_build_env(
    run: Run,
    cell: Cell,
    settings: CellSettings,
    cell_tools: CellTools,
    workspace: Workspace,
    source: Path,
) -> Iterator[BuildEnv]:
    """Set up `workspace`, and serve the cell's compiler calls until the block ends.

    `source` is the top of the tree in which the work is done.
    """
    coordinator = run.machine.coordinator
    project = source / run.project.snapshot.subdirectory
    workspace.temporary.mkdir(parents=True, exist_ok=True)
    short_temporary = coordinator.short_path_to(workspace.temporary)
    venv = _create_venv(cell, cell_tools, workspace)
    write_shim(workspace.shim, cell_tools.all)
    values = _template_values(run, cell, cell_tools, project, workspace.shim)

    env = variables.inherited(settings)
    env |= _run_variables(run, workspace, short_temporary)
    env |= _tool_variables(cell_tools, workspace, env.get("PATH", os.defpath))
    env |= variables.switches(
        cell, project, archs_were_asked_for=variables.asks_for_archs(settings)
    )
    users = variables.passed(settings)
    for name, template in settings.environment.items():
        users[name] = template.render(values)
    env = variables.laid_over(env, users)

    paths = path_map(cell_tools, workspace, source, venv, short_temporary)
    compilers = describe_compilers(run, cell, settings, cell_tools, workspace, paths)
    session = Session(cell.id, compilers, run.machine.emit)
    with coordinator.serving(session, workspace.shim / "bin"):
        yield BuildEnv(
            run, cell, settings, cell_tools, workspace, project, venv, session, values, env
        )


def _create_venv(cell: Cell, cell_tools: CellTools, workspace: Workspace) -> Venv:
    """Create the cell's venv, from which its torch and its conda packages can be imported."""
    uv, python, torch = cell_tools.store.uv, cell_tools.python, cell_tools.torch
    if torch:
        venv = Venv.create(uv, workspace.venv, python, torch.site, torch.stubs)
    else:
        venv = Venv.create(uv, workspace.venv, python)
    pth = ""
    if cell_tools.packages:
        pth = "".join(f"{folder}\n" for folder in cell_tools.packages.site_folders(cell.python))
    (venv.site / "conda.pth").write_text(pth, encoding="utf-8")
    return venv


def _template_values(
    run: Run, cell: Cell, cell_tools: CellTools, project: Path, shim: Path
) -> dict[str, str]:
    snapshot = run.project.snapshot
    values = cell_values(cell) | {"project": str(project)}
    values["cuda_home"] = str(shim) if cell_tools.cuda else ""
    values["rocm_home"] = str(shim) if cell_tools.rocm else ""
    if snapshot.ref:
        values["ref"] = snapshot.ref
    version = run.project.version or run.project.metadata.version
    if version:
        values["version"] = str(version).partition("+")[0]
    if snapshot.commit:
        values["commit"] = snapshot.commit[:7]
    if cell_tools.torch and cell.torch and cell.torch.nightly:
        values["torch"] = cell_tools.torch.version.public
    return values


def _run_variables(run: Run, workspace: Workspace, short_temporary: Path) -> dict[str, str]:
    """Return the variables that do not depend on the cell's tools."""
    jobs = str(run.machine.resources.offered_jobs)
    env = {
        "VIRTUAL_ENV": str(workspace.venv),
        "TMPDIR": str(short_temporary),
        "NVCC_APPEND_FLAGS": nvcc.GUARD,
        "SOURCE_DATE_EPOCH": str(run.project.epoch),
        "GIT_CEILING_DIRECTORIES": str(workspace.root),
        "PYTHONNOUSERSITE": "1",
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
    }
    if run.project.version:
        env["SETUPTOOLS_SCM_PRETEND_VERSION"] = str(run.project.version)
    return env


def _tool_variables(
    cell_tools: CellTools, workspace: Workspace, machine_path: str
) -> dict[str, str]:
    """Return the variables that lead a build to the cell's tools, and away from any others."""
    if cell_tools.cuda and not cell_tools.cuda.is_provisioned:
        machine_folders = [machine_path]  # The machine's CUDA is the cell's own.
    else:
        machine_folders = path_without_cuda(machine_path, workspace.root / "path")
    # The host compiler's folders are searched last, as a system's own would be.
    tools = [*cell_tools.besides_compiler, cell_tools.compiler]
    env = variables.of_tools(tools, workspace, machine_folders)
    if cell_tools.compiler.is_provisioned:
        env |= redirect_default_folders(cell_tools.store, cell_tools.compiler, workspace.shim)
    return env
