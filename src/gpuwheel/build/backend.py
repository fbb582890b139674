"""Installs a project's build requirements, and calls its PEP 517 backend."""

import importlib.metadata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import build
import pyproject_hooks

from gpuwheel.build.build_env import BuildEnv
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.host import Command, run_checked
from gpuwheel.core.system import SYSTEM
from gpuwheel.core.versions import Release
from gpuwheel.settings.template import Template
from gpuwheel.sources.project import requirement_name

# A backend's deprecation notices are for its project's authors, and would bury the progress.
warnings.simplefilter("ignore", pyproject_hooks.BuildBackendWarning)

# Projects that expect --no-build-isolation import these without declaring them.
_TORCH_PROJECTS_ASSUME = ("setuptools", "wheel", "packaging")
# The cpp_extension of older torch imports pkg_resources.packaging, which setuptools 70 removed.
_FIRST_TORCH_FOR_NEW_SETUPTOOLS = Release((2, 2))


def install_requirements(build_env: BuildEnv) -> None:
    """Install the project's declared build requirements and the configured ones, around the cell's torch."""
    has_backend = any(
        (build_env.project / name).is_file() for name in ("pyproject.toml", "setup.py")
    )
    declared = _builder(build_env, None).build_system_requires if has_backend else ()
    assumed = ["ninja", *(_TORCH_PROJECTS_ASSUME if build_env.cell_tools.torch else ())]
    if (build_env.project / "CMakeLists.txt").is_file():
        assumed.append("cmake")  # the machine's own may be too old for the toolkit
    _install(
        build_env, [*declared, *assumed, *build_env.cell_tools.requirements], with_configured=True
    )


def build_distribution(build_env: BuildEnv, kind: Literal["wheel", "sdist"], log: Path) -> Path:
    builder, config = _builder(build_env, log), _config_settings(build_env)
    with _explaining_errors():
        _install(build_env, builder.get_requires_for_build(kind, config), with_configured=False)
        return Path(builder.build(kind, build_env.workspace.root / "raw", config))


def read_version(build_env: BuildEnv, log: Path) -> str | None:
    """Return the version that a wheel would get. None if the backend cannot tell without a build."""
    with _explaining_errors():
        folder = _builder(build_env, log).prepare(
            "wheel", build_env.workspace.root / "raw", _config_settings(build_env)
        )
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
    for hook in hooks:
        _run(
            build_env,
            f"`{name}`",
            SYSTEM.shell("-ec", hook.render_shell({**build_env.values, **values})),
            {},
            log,
        )


def _run(
    build_env: BuildEnv, what: str, argv: Sequence[str], env: Mapping[str, str], log: Path | None
) -> None:
    run_checked(
        build_env.run.machine.host,
        Command(argv, build_env.project, {**build_env.env, **env}, log=log),
        what,
    )


def _builder(build_env: BuildEnv, log: Path | None) -> build.ProjectBuilder:
    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        _run(build_env, "the build", cmd, extra_environ or {}, log)

    try:
        return build.ProjectBuilder(build_env.project, str(build_env.venv.python), runner)
    except build.BuildException as error:
        message = str(error).replace(str(build_env.project), "folder")
        raise GpuwheelError(
            message, "If the project lies deeper in the source, set `subdirectory`."
        ) from None


def _install(build_env: BuildEnv, requirements: Iterable[str], *, with_configured: bool) -> None:
    configured = [
        template.render(build_env.values) for template in build_env.settings.build_requires
    ]
    replaced = {
        *map(requirement_name, configured),
        *(["torch"] if build_env.cell_tools.torch else []),
    } - {""}
    wanted = sorted(text for text in requirements if requirement_name(text) not in replaced)
    limits = list(build_env.cell_tools.store.locked.get("build", ()))
    torch = build_env.cell_tools.torch
    if (
        torch
        and torch.version.release < _FIRST_TORCH_FOR_NEW_SETUPTOOLS.parts
        and "setuptools" not in replaced
    ):
        limits.append("setuptools<70")
    build_env.venv.install(
        [*wanted, *(configured if with_configured else ())], limits, build_env.env
    )
