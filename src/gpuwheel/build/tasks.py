"""Runs a named task in a cell: commands that build, install and test, and make no wheel."""

from pathlib import Path

from filelock import FileLock

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv, laid_over, open_build_env
from gpuwheel.build.cell_tools import resolve_tools
from gpuwheel.build.run import Run
from gpuwheel.build.shell import ExecResult, lasting_workspace, run_attached
from gpuwheel.build.variables import search_path
from gpuwheel.core.cell import Cell
from gpuwheel.core.events import StageStarted
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.settings.tasks import Task

_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")


def run_task(run: Run, cell: Cell, task: Task, origin: str, *, quiet: bool) -> ExecResult:
    """Each run starts from nothing; the compile cache is what makes the second quick. `{prefix}` stays afterwards."""
    workspace = lasting_workspace(run, origin, f"{cell.id}-{task.name}")
    settings = run.project.settings.for_cell(cell)
    cell_tools = resolve_tools(run, cell, settings, {})
    build, prefix = workspace.root / "build", workspace.root / "prefix"
    with FileLock(workspace.root / "lock"):
        for folder in (workspace.source, workspace.venv, build, prefix):
            remove_tree(folder)
        source = run.project.snapshot.copy_to(workspace.source)
        build.mkdir()
        prefix.mkdir()
        with open_build_env(run, cell, settings, cell_tools, workspace, source) as build_env:
            backend.install_requirements(build_env)
            values = {
                **build_env.values,
                "build": str(build),
                "prefix": str(prefix),
                "jobs": str(run.machine.resources.jobs),
            }
            own = {name: text.render(values) for name, text in task.environment.items()}
            env = laid_over(_environment(build_env, task, prefix), own)
            for commands, folder in ((task.run, build_env.project), (task.installed, prefix)):
                for command in commands:
                    run.machine.emit(StageStarted(cell.id, f"{task.name}: {command.text}"))
                    argv = SYSTEM.shell("-ec", command.render_shell(values))
                    if status := run_attached(run, argv, folder, env, quiet=quiet):
                        return ExecResult(
                            cell, status, folder, build_env.session.tally, command.text
                        )
                remove_tree(workspace.source)
                remove_tree(build)
    return ExecResult(cell, 0, prefix, build_env.session.tally)


def _environment(build_env: BuildEnv, task: Task, prefix: Path) -> dict[str, str]:
    """Programs run here, so the loader must find what was installed, and the toolchain's libraries."""
    cell_tools = build_env.cell_tools
    libraries = [prefix / "lib", prefix / "lib64"]
    libraries += (
        [cell_tools.cuda.lib]
        if cell_tools.cuda
        else [cell_tools.rocm.root / "lib"]
        if cell_tools.rocm
        else []
    )
    libraries += [cell_tools.packages.folder / "lib"] if cell_tools.packages else []
    if task.driver_stub and cell_tools.cuda:
        libraries.append(
            _as_driver(cell_tools.cuda.lib / "stubs", build_env.workspace.shim / "driver")
        )
    first = {
        "LD_LIBRARY_PATH": libraries,
        "PYTHONPATH": [
            prefix / lib / f"python{build_env.cell.python}" / "site-packages"
            for lib in ("lib", "lib64")
        ],
        "PATH": [prefix / "bin"],
        "CMAKE_PREFIX_PATH": [prefix],
        "PKG_CONFIG_PATH": [prefix / "lib" / "pkgconfig"],
    }
    if cell_tools.compiler.family == "msvc":
        first["PYTHONPATH"] = [SYSTEM.site_packages(prefix)]
    env = laid_over({name: search_path(folders) for name, folders in first.items()}, build_env.env)
    return env | {"CMAKE_INSTALL_PREFIX": str(prefix)}


def _as_driver(stubs: Path, folder: Path) -> Path:
    """The stubs lack the `.1` that programs ask for, so that none is loaded by accident."""
    folder.mkdir()
    for name in _DRIVER_LIBRARIES:
        if (stubs / name).exists():
            (folder / f"{name}.1").symlink_to(stubs / name)
    return folder
