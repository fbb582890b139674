"""Installs a project's build requirements, and calls its PEP 517 backend."""

import importlib.metadata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import build
import pyproject_hooks

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.own_cmake import make_way_for_own_cmake
from gpuwheel.build.recorded_steps import UV_SOURCES, may_take
from gpuwheel.build.setup_requires import may_require_more
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.settings.template import Template
from gpuwheel.sources.project import has_project, requirement_name
from gpuwheel.sources.uv_sources import UvSources, read_uv_sources
from gpuwheel.wheels.archive import WheelName

# A backend's deprecation notices are for its project's authors, and would bury the progress.
warnings.simplefilter("ignore", pyproject_hooks.BuildBackendWarning)

# Projects that expect --no-build-isolation import these without declaring them.
_TORCH_PROJECTS_ASSUME = ("setuptools", "wheel", "packaging")
# The cpp_extension of older torch imports pkg_resources.packaging, which setuptools 70 removed.
_FIRST_TORCH_FOR_NEW_SETUPTOOLS = (2, 2)


def install_requirements(build_env: BuildEnv) -> None:
    """Install the project's build requirements and the configured ones, but no other torch."""
    project = build_env.project
    requirements = ["ninja", *build_env.cell_tools.requirements]
    if has_project(project):
        requirements += _builder(build_env, None).build_system_requires
    if build_env.cell_tools.torch:
        requirements += _TORCH_PROJECTS_ASSUME
    if (project / "CMakeLists.txt").is_file():
        requirements.append("cmake")  # The machine's own may be too old for the toolkit.
    _install(build_env, requirements, with_configured=True)
    make_way_for_own_cmake(build_env)


def build_distribution(build_env: BuildEnv, kind: Literal["wheel", "sdist"], log: Path) -> Path:
    """Let the backend build a wheel or an sdist, and return the file as the backend wrote it."""
    builder = _builder(build_env, log)
    config = _config_settings(build_env)
    with _explaining_errors():
        if kind == "sdist" or _must_ask_for_requirements(build_env):
            _install(build_env, builder.get_requires_for_build(kind, config), with_configured=False)
        return Path(builder.build(kind, build_env.workspace.root / "raw", config))


def _must_ask_for_requirements(build_env: BuildEnv) -> bool:
    """Whether to call the backend's get_requires_for_build_wheel."""
    if not build_env.cell_tools.torch:  # It is cheap, and an old setuptools asks for `wheel`.
        return True
    if build_env.cell_tools.packages or "PYTHONPATH" in build_env.env:  # These are not searched.
        return True
    return may_require_more(build_env.project, build_env.workspace.source, build_env.venv.site)


def read_version(build_env: BuildEnv, log: Path) -> str | None:
    """Return the version that a wheel would get, or None if only a build can tell."""
    builder = _builder(build_env, log)
    config = _config_settings(build_env)
    with _explaining_errors():
        folder = builder.prepare("wheel", build_env.workspace.root / "raw", config)
    if folder is None:
        return None
    return importlib.metadata.Distribution.at(folder).version


def _config_settings(build_env: BuildEnv) -> dict[str, str | list[str]]:
    config: dict[str, str | list[str]] = {}
    for key, templates in build_env.settings.config_settings.items():
        values = [template.render(build_env.values) for template in templates]
        config[key] = values[0] if len(values) == 1 else values
    return config


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """Turn the exceptions of the `build` library into gpuwheel's own."""
    try:
        yield
    except build.BuildBackendException as error:
        if isinstance(error.exception, GpuwheelError | OSError):
            raise error.exception from None
        raise GpuwheelError(f"the build backend failed: {error}") from None
    except build.BuildException as error:
        raise GpuwheelError(str(error)) from None


def run_hooks(
    build_env: BuildEnv, name: str, hooks: Sequence[Template], log: Path, **values: str
) -> None:
    """Run the shell commands of the setting `name`. `values` fill more fields of the templates."""
    for hook in hooks:
        script = hook.render_shell({**build_env.values, **values})
        _run(build_env, f"`{name}`", SYSTEM.shell("-ec", script), {}, log)


def _run(
    build_env: BuildEnv, what: str, argv: Sequence[str], env: Mapping[str, str], log: Path | None
) -> None:
    command = Command(argv, build_env.project, {**build_env.env, **env}, log=log)
    run_checked(build_env.run.machine.host, command, what)


def _builder(build_env: BuildEnv, log: Path | None) -> build.ProjectBuilder:
    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        _run(build_env, "the build", cmd, extra_environ or {}, log)

    try:
        return build.ProjectBuilder(build_env.project, str(build_env.venv.python), runner)
    except build.BuildException as error:
        message = str(error).replace(str(build_env.project), "folder")
        fix = "If the project lies deeper in the source, set `subdirectory`."
        raise GpuwheelError(message, fix) from None


def _install(build_env: BuildEnv, requirements: Iterable[str], *, with_configured: bool) -> None:
    """Install `requirements`, except those that `build-requires` or the cell's torch replace."""
    torch = build_env.cell_tools.torch
    templates = build_env.settings.build_requires
    configured = [template.render(build_env.values) for template in templates]
    replaced = set(map(requirement_name, configured))
    replaced.discard("")  # An option or a path has no name, and replaces nothing.
    if torch:
        replaced.add("torch")
    wanted = sorted(text for text in requirements if requirement_name(text) not in replaced)
    of_the_fleet = {}
    for wheel in build_env.run.needed_wheels.get(build_env.cell.id, ()):
        of_the_fleet[requirement_name(WheelName.parse(wheel.name).distribution)] = wheel
    others = [text for text in wanted if requirement_name(text) not in of_the_fleet]
    sources = _uv_sources(build_env, others)
    if with_configured:
        wanted += configured

    constraints = list(build_env.cell_tools.store.locked.get("build", ()))
    constraints += [f"{name} @ {wheel.as_uri()}" for name, wheel in of_the_fleet.items()]
    is_old_torch = torch is not None and torch.version.release < _FIRST_TORCH_FOR_NEW_SETUPTOOLS
    if is_old_torch and "setuptools" not in replaced:
        constraints.append("setuptools<70")
    warn = partial(build_env.session.notify_once, warning=True)
    build_env.venv.install(wanted, constraints, build_env.env, sources, warn)


def _uv_sources(build_env: BuildEnv, requirements: Sequence[str]) -> UvSources | None:
    """Return where `tool.uv.sources` takes any of the project's own `requirements` from."""
    is_turned_off = build_env.env.get("UV_NO_SOURCES", "").lower() in ("1", "true")
    if is_turned_off or not may_take(build_env.cell_tools.store.locked, UV_SOURCES):
        return None
    root = build_env.project
    for _ in build_env.run.project.snapshot.subdirectory.parts:
        root = root.parent
    sources = read_uv_sources(build_env.project, root, set(map(requirement_name, requirements)))
    if sources.by_package:
        build_env.steps_taken.add(UV_SOURCES)
        names = ", ".join(sources.by_package)
        build_env.session.notify_once(f"taking {names} from where tool.uv.sources says")
    return sources.at_commits(build_env.cell_tools.store.locked.get(UV_SOURCES, ()))
