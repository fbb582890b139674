"""Runs a named task in a cell: commands that build, install and test, and make no wheel."""

from pathlib import Path

from filelock import FileLock

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv, open_build_env
from gpuwheel.build.cell_tools import resolve_tools
from gpuwheel.build.run import Run
from gpuwheel.build.shell import ExecResult, lasting_workspace, run_attached
from gpuwheel.build.variables import laid_over
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.events import StageStarted
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.tree import remove_tree
from gpuwheel.settings.tasks import Task
from gpuwheel.toolchain.tools import search_path

_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")


def run_task(run: Run, cell: Cell, task: Task, origin: str, *, quiet: bool) -> ExecResult:
    """Run the task's commands until one fails. What they install in `{prefix}` stays afterwards.

    Each run starts from nothing. It is the compile cache that makes the second one quick.
    """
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
            return _run_commands(build_env, task, build, prefix, quiet=quiet)


def _run_commands(
    build_env: BuildEnv, task: Task, build: Path, prefix: Path, *, quiet: bool
) -> ExecResult:
    """Run `run` in the source, and then `installed` with only the prefix left."""
    run, cell, tally = build_env.run, build_env.cell, build_env.session.tally
    jobs = run.machine.resources.jobs
    values = {**build_env.values, "build": str(build), "prefix": str(prefix), "jobs": str(jobs)}
    own_variables = {name: text.render(values) for name, text in task.environment.items()}
    env = laid_over(_environment(build_env, task, prefix), own_variables)
    for commands, folder in ((task.run, build_env.project), (task.installed, prefix)):
        for command in commands:
            run.machine.emit(StageStarted(cell.id, f"{task.name}: {command.text}"))
            argv = SYSTEM.shell("-ec", command.render_shell(values))
            status = run_attached(run, argv, folder, env, quiet=quiet)
            if status:
                return ExecResult(cell, status, folder, tally, command.text)
        remove_tree(build_env.workspace.source)
        remove_tree(build)
    return ExecResult(cell, 0, prefix, tally)


def _environment(build_env: BuildEnv, task: Task, prefix: Path) -> dict[str, str]:
    """Return the cell's variables, with what the task installs on each search path."""
    if build_env.cell.platform is Platform.WIN_AMD64:
        site_packages = [SYSTEM.site_packages(prefix)]
    else:
        below_lib = Path(f"python{build_env.cell.python}", "site-packages")
        site_packages = [prefix / "lib" / below_lib, prefix / "lib64" / below_lib]
    searched = {
        "LD_LIBRARY_PATH": _library_folders(build_env, task, prefix),
        "PYTHONPATH": site_packages,
        "PATH": [prefix / "bin"],
        "CMAKE_PREFIX_PATH": [prefix],
        "PKG_CONFIG_PATH": [prefix / "lib" / "pkgconfig"],
    }
    paths = {name: search_path(folders) for name, folders in searched.items()}
    return laid_over(paths, build_env.env) | {"CMAKE_INSTALL_PREFIX": str(prefix)}


def _library_folders(build_env: BuildEnv, task: Task, prefix: Path) -> list[Path]:
    """Return where the task's programs find the libraries that they were linked against."""
    tools = build_env.cell_tools
    folders = [prefix / "lib", prefix / "lib64"]
    if tools.cuda:
        folders.append(tools.cuda.lib)
    elif tools.rocm:
        folders.append(tools.rocm.root / "lib")
    if tools.packages:
        folders.append(tools.packages.folder / "lib")
    if task.driver_stub and tools.cuda:
        driver = build_env.workspace.shim / "driver"
        _link_driver_stubs(tools.cuda.lib / "stubs", driver)
        folders.append(driver)
    return folders


def _link_driver_stubs(stubs: Path, folder: Path) -> None:
    """Link the stubs into `folder` under the names that programs ask for.

    NVIDIA leaves the `.1` off those names, so that no stub is loaded by accident.
    """
    folder.mkdir()
    for name in _DRIVER_LIBRARIES:
        if (stubs / name).exists():
            (folder / f"{name}.1").symlink_to(stubs / name)
