"""The flags that several commands share."""

from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from gpuwheel.cli import output
from gpuwheel.cli.folders import cache_dir_option
from gpuwheel.core import compat
from gpuwheel.core.errors import UsageError
from gpuwheel.core.gpus import known_gpus
from gpuwheel.settings.kinds import normal_name

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each flag, the setting that it replaces, and an example.
_AXIS_FLAGS = {
    "python": ("python", "3.12,3.14t"),
    "torch": ("torch", "2.10,2.11"),
    "cuda": ("cuda", "12.8,13.0"),
    "rocm": ("rocm", "7.1"),
    "arch": ("archs", "8.0,9.0a,12.0+PTX"),
}


def together(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    """One decorator for several options, which --help lists in this order."""
    return lambda function: reduce(
        lambda decorated, option: option(decorated), reversed(options), function
    )


def _known_values(_context: click.Context, flag: click.Parameter, typed: str) -> list[str]:
    known = {
        "python": compat.known_pythons(),
        "torch": dict.fromkeys(release.series for release in compat.torch_releases()),
        "cuda": compat.cuda_series(),
        "rocm": compat.read_data("rocm")["releases"],
        "arch": [gpu.dotted for gpu in known_gpus()],
    }
    before = typed[: typed.rfind(",") + 1]
    return [
        word for value in known[str(flag.name)] if (word := f"{before}{value}").startswith(typed)
    ]


PATH_OR_TEXT = click.Path(readable=False)  # so that a shell completes it as a path
source_argument = click.argument("source", required=False, type=PATH_OR_TEXT)
settings_options = together(
    click.option(
        "--config", type=click.Path(path_type=Path), metavar="FILE", help="The settings file."
    ),
    click.option(
        "--profile",
        type=normal_name,
        metavar="NAME",
        help="Lay [profiles.NAME] over the settings.",
    ),
)
axis_options = together(
    *(
        click.option(
            f"--{flag}",
            multiple=True,
            metavar="LIST",
            help=f"Replaces `{key}`, as in {example}.",
            shell_complete=_known_values,
        )
        for flag, (key, example) in _AXIS_FLAGS.items()
    ),
)
shared_options = together(
    settings_options,
    axis_options,
    click.option("--env", multiple=True, metavar="KEY=VALUE", help="A variable for the build."),
    click.option(
        "--only", multiple=True, metavar="GLOB", help="Take only the cells with such an id."
    ),
    click.option(
        "--shard",
        metavar="I/N",
        help="Take only the I-th of N parts, divided by shared compile work.",
    ),
    click.option("--strict", is_flag=True, help="Fail if an axis value yields no cell."),
    cache_dir_option,
    click.option("--offline", is_flag=True, help="Download nothing: use only what is cached."),
    click.option("--no-cache", is_flag=True, help="Reuse no compile step."),
    click.option(
        "--jobs", "-j", type=click.IntRange(min=1), help="Compile steps at a time [default: cores]."
    ),
    click.option(
        "--memory",
        metavar="SIZE",
        help="Memory for compile steps, such as 7G [default: what is free].",
    ),
    output.json_option,
)
match_option = click.option(
    "--match",
    type=PATH_OR_TEXT,
    help="Only the cell for this environment: its Python, its very torch and its GPUs.",
)


def listed(given: Iterable[str]) -> list[str]:
    """The words of a flag that may be repeated, or hold several with commas between them."""
    return [normal_name(word.strip()) for text in given for word in text.split(",")]


def settings_flags(options: dict[str, Any]) -> list[tuple[str, str, object]]:
    flags: list[tuple[str, str, object]] = [
        (f"--{flag}", key, list(options[flag]))
        for flag, (key, _) in _AXIS_FLAGS.items()
        if options.get(flag)
    ]
    for assignment in options.get("env", ()):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"--env takes KEY=VALUE, not {assignment!r}")
        flags.append(("--env", "environment", {name: value}))
    return flags


def parsed(flag: str, parse: Callable[[Any], _T], text: object) -> _T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{error} ({flag})") from None
