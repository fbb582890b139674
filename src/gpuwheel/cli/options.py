"""The flags that several commands share, and how a group of flags becomes one typed object."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuwheel.core import compat
from gpuwheel.core.gpus import known_gpus
from gpuwheel.pipeline.options import CellOptions, CompileOptions, ProjectOptions
from gpuwheel.settings.kinds import normal_name

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*flags: Decorator) -> Decorator:
    """Return one decorator for several flags, which --help lists in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def option_group(parameter: str, options_class: type, *flags: Decorator) -> Decorator:
    """Return a decorator that gives a command these flags as one `options_class` object.

    Each flag fills the field of its own name, and the other fields keep their defaults.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_group(*arguments: object, **values: object) -> object:
            fields = {name: values.pop(name) for name in names}
            return command(*arguments, **values, **{parameter: options_class(**fields)})

        others = _flag_names(command)
        decorated = together(*flags)(with_group)
        names = _flag_names(decorated) - others
        return decorated

    return decorate


def _flag_names(function: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters that click's decorators have added so far."""
    return {flag.name for flag in getattr(function, "__click_params__", ())}


def project_options(*flags: Decorator) -> Decorator:
    """Give a command the parameter `project: ProjectOptions`, made of these flags."""
    return option_group("project", ProjectOptions, *flags)


def cell_options(*flags: Decorator) -> Decorator:
    """Give a command the parameter `cells: CellOptions`, made of these flags."""
    return option_group("cells", CellOptions, *flags)


def _complete_axis(_context: click.Context, flag: click.Parameter, typed: str) -> list[str]:
    """Return the known values that can complete the last item of a list such as `12.8,11`."""
    known = {
        "python": compat.known_pythons(),
        "torch": dict.fromkeys(release.series for release in compat.torch_releases()),
        "cuda": compat.cuda_series(),
        "rocm": compat.read_data("rocm")["releases"],
        "arch": [gpu.dotted for gpu in known_gpus()],
    }
    earlier_items = typed[: typed.rfind(",") + 1]
    words = [f"{earlier_items}{value}" for value in known[str(flag.name)]]
    return [word for word in words if word.startswith(typed)]


def _axis_flag(name: str, what: str, key: str, example: str) -> Decorator:
    text = f"{what}, as in {example}. Overrides `{key}`."
    return click.option(
        name, multiple=True, metavar="LIST", help=text, shell_complete=_complete_axis
    )


def _as_tuple(_context: click.Context, _flag: click.Parameter, text: str | None) -> tuple[str, ...]:
    return () if text is None else (text,)


def source_flag(text: str) -> Decorator:
    """Return the flags that name the projects, for a command whose arguments are wheels."""
    flag = click.option(
        "--source", "sources", multiple=True, type=PATH_OR_TEXT, metavar="SOURCE", help=text
    )
    return together(flag, requirement_flag)


PATH_OR_TEXT = click.Path(readable=False)  # A shell completes it as a path.

# The flags of ProjectOptions.
source_argument = click.argument(
    "sources", metavar="[SOURCE]", required=False, type=PATH_OR_TEXT, callback=_as_tuple
)
requirement_flag = click.option(
    "--requirement",
    "-r",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the packages in this requirements file.",
)
sources_argument = together(
    click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=PATH_OR_TEXT), requirement_flag
)
set_flag = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override any setting, as in force-archs=true or config-settings.cmake.args=-DFAST=ON.",
)
settings_flags = together(
    click.option(
        "--config", type=click.Path(path_type=Path), metavar="FILE", help="The settings file."
    ),
    click.option(
        "--profile",
        type=normal_name,
        metavar="NAME",
        help="Apply [profiles.NAME] on top of the settings.",
    ),
)
axis_flags = together(
    _axis_flag("--python", "Python versions", "python", "3.12,3.14t"),
    _axis_flag("--torch", "torch versions", "torch", "2.10,2.11"),
    _axis_flag("--cuda", "CUDA versions", "cuda", "12.8,13.0"),
    _axis_flag("--rocm", "ROCm versions", "rocm", "7.1"),
    _axis_flag("--arch", "GPU architectures", "archs", "8.0,9.0a,12.0+PTX"),
)
matrix_flags = together(
    settings_flags,
    axis_flags,
    click.option(
        "--env", multiple=True, metavar="KEY=VALUE", help="Set an environment variable for builds."
    ),
    click.option(
        "--combine", is_flag=True, help="Also make one wheel for all torches. Sets `combine`."
    ),
    set_flag,
)

# The flags of CellOptions.
only_flag = click.option(
    "--only",
    multiple=True,
    metavar="GLOB",
    help="Take only the cells whose id matches. In a fleet, also PACKAGE or PACKAGE/GLOB.",
)
selection_flags = together(
    only_flag,
    click.option(
        "--shard",
        metavar="I/N",
        help="Take part I of N. Cells that share compile work stay together.",
    ),
    click.option("--strict", is_flag=True, help="Fail if a listed version ends up in no cell."),
    click.option("--offline", is_flag=True, help="Download nothing: use only what is cached."),
)
match_flag = click.option(
    "--match",
    type=PATH_OR_TEXT,
    help="Take only the cell for this environment: its Python, its installed torch and its GPUs.",
)

missing_flag = click.option(
    "--missing", is_flag=True, help="Take only what has not been published to every target."
)
index_flag = click.option(
    "--index", metavar="DIR_OR_S3_URL", help="Use this index instead of the configured targets."
)
cache_dir_flag = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="GPUWHEEL_CACHE_DIR",
    help="Where compile results are kept.",
)
cache_size_flag = click.option(
    "--cache-size",
    metavar="SIZE",
    default="10G",
    show_default=True,
    envvar="GPUWHEEL_CACHE_SIZE",
    help="The size limit of the compile cache.",
)

# Gives a command the parameter `compiling: CompileOptions`.
compile_options = option_group(
    "compiling",
    CompileOptions,
    click.option(
        "--jobs",
        "-j",
        type=click.IntRange(min=1),
        help="How many compile steps run at a time [default: one for each core].",
    ),
    click.option(
        "--memory",
        metavar="SIZE",
        help="The memory limit for compiling, such as 7G [default: what is free].",
    ),
    click.option(
        "--time-limit", metavar="TIME", help="Stop with status 75 after a time such as 5h45m."
    ),
    cache_dir_flag,
    cache_size_flag,
    click.option("--no-cache", is_flag=True, help="Compile everything, and reuse nothing."),
    click.option(
        "--verify-cache",
        is_flag=True,
        help="Compile reused steps again, and fail on any difference.",
    ),
    click.option(
        "--explain", is_flag=True, help="Show for each file what was reused, or why it was not."
    ),
    click.option(
        "--shared-cache",
        metavar="PLACE",
        envvar="GPUWHEEL_SHARED_CACHE",
        help="Also reuse compile results from this folder or s3:// prefix.",
    ),
    click.option(
        "--shared-cache-write",
        is_flag=True,
        envvar="GPUWHEEL_SHARED_CACHE_WRITE",
        help="Add new compile results to the shared cache.",
    ),
    click.option(
        "--cluster",
        metavar="ADDRESS",
        envvar="GPUWHEEL_CLUSTER",
        help="Also compile GPU code on the workers of this Dask scheduler.",
    ),
)

# `plan` and `publish` compile nothing. They accept these, so that a script can pass the same flags
# to every command.
_ignored_flag = functools.partial(click.option, hidden=True, expose_value=False)
ignored_compile_flags = together(
    _ignored_flag("--no-cache", is_flag=True),
    _ignored_flag("--jobs", "-j", type=click.IntRange(min=1)),
    _ignored_flag("--memory"),
)
ignored_cache_dir_flag = _ignored_flag(
    "--cache-dir", type=click.Path(file_okay=False), envvar="GPUWHEEL_CACHE_DIR"
)
