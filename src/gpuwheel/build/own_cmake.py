"""Keeps the Python package of PyPI's cmake out of the way of a project's own `cmake` package."""

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.switches.files import files_of
from gpuwheel.core.system import SYSTEM


def make_way_for_own_cmake(build_env: BuildEnv) -> None:
    """Leave only the programs of PyPI's cmake, if the build imports from a folder of that name.

    Its package would hide a folder without an __init__.py. And its commands are Python scripts,
    which would import the project's package if that is on PYTHONPATH.
    """
    files = files_of(build_env.run.project.snapshot)
    if not any(script.path.parent == files.folder / "cmake" for script in files.scripts):
        return
    package = build_env.venv.site / "cmake"
    for name in ("cmake", "cpack", "ctest"):
        program = package / "data" / "bin" / name
        if not program.is_file():  # On Windows, cmake.exe would not find its files from a link.
            return
        command = build_env.venv.folder / SYSTEM.scripts / name
        command.unlink(missing_ok=True)
        SYSTEM.link(command, program)
    (package / "__init__.py").unlink(missing_ok=True)
