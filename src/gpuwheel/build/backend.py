"""Installs a project's build requirements, and calls its PEP 517 backend."""

import importlib.metadata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import build
import pyproject_hooks

from gpuwheel.build.build_env import Bench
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


def install_requirements(bench: Bench) -> None:
    """Install the project's declared build requirements and the configured ones, around the cell's torch."""
    has_backend = any((bench.project / name).is_file() for name in ("pyproject.toml", "setup.py"))
    declared = _builder(bench, None).build_system_requires if has_backend else ()
    assumed = ["ninja", *(_TORCH_PROJECTS_ASSUME if bench.kit.torch else ())]
    if (bench.project / "CMakeLists.txt").is_file():
        assumed.append("cmake")  # the machine's own may be too old for the toolkit
    _install(bench, [*declared, *assumed, *bench.kit.requirements], with_configured=True)


def build_distribution(bench: Bench, kind: Literal["wheel", "sdist"], log: Path) -> Path:
    builder, config = _builder(bench, log), _config_settings(bench)
    with _explaining_errors():
        _install(bench, builder.get_requires_for_build(kind, config), with_configured=False)
        return Path(builder.build(kind, bench.workspace.root / "raw", config))


def read_version(bench: Bench, log: Path) -> str | None:
    """Return the version that a wheel would get. None if the backend cannot tell without a build."""
    with _explaining_errors():
        folder = _builder(bench, log).prepare("wheel", bench.workspace.root / "raw", _config_settings(bench))
    if folder is None:
        return None
    return importlib.metadata.Distribution.at(folder).version


def _config_settings(bench: Bench) -> dict[str, str | list[str]]:
    config: dict[str, str | list[str]] = {}
    for key, templates in bench.settings.config_settings.items():
        values = [template.render(bench.values) for template in templates]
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


def run_hooks(bench: Bench, name: str, hooks: Sequence[Template], log: Path, **values: str) -> None:
    for hook in hooks:
        _run(bench, f"`{name}`", SYSTEM.shell("-ec", hook.render_shell({**bench.values, **values})), {}, log)


def _run(bench: Bench, what: str, argv: Sequence[str], env: Mapping[str, str], log: Path | None) -> None:
    run_checked(bench.run.host, Command(argv, bench.project, {**bench.env, **env}, log=log), what)


def _builder(bench: Bench, log: Path | None) -> build.ProjectBuilder:
    def runner(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        _run(bench, "the build", cmd, extra_environ or {}, log)

    try:
        return build.ProjectBuilder(bench.project, str(bench.venv.python), runner)
    except build.BuildException as error:
        message = str(error).replace(str(bench.project), "folder")
        raise GpuwheelError(message, "If the project lies deeper in the source, set `subdirectory`.") from None


def _install(bench: Bench, requirements: Iterable[str], *, with_configured: bool) -> None:
    configured = [template.render(bench.values) for template in bench.settings.build_requires]
    replaced = {*map(requirement_name, configured), *(["torch"] if bench.kit.torch else [])} - {""}
    wanted = sorted(text for text in requirements if requirement_name(text) not in replaced)
    limits = list(bench.kit.store.locked.get("build", ()))
    torch = bench.kit.torch
    if torch and torch.version.release < _FIRST_TORCH_FOR_NEW_SETUPTOOLS.parts and "setuptools" not in replaced:
        limits.append("setuptools<70")
    bench.venv.install([*wanted, *(configured if with_configured else ())], limits, bench.env)
