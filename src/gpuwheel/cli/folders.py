"""Where gpuwheel keeps things between runs, and how much."""

import os
from contextlib import suppress
from pathlib import Path

import click

from gpuwheel.core import units
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import expand_home

cache_dir_option = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="GPUWHEEL_CACHE_DIR",
    help="Where compile results are kept.",
)
cache_size_option = click.option(
    "--cache-size",
    metavar="SIZE",
    default="10G",
    show_default=True,
    envvar="GPUWHEEL_CACHE_SIZE",
    help="Their limit.",
)


def _default(name: str, fix: str) -> Path:
    import platformdirs  # `plan` has no use for it

    # With no home to be found, some versions of platformdirs raise, and others leave the ~.
    with suppress(RuntimeError):
        return (platformdirs.user_cache_path("gpuwheel") / name).expanduser().resolve()
    raise UsageError(f"there is no home folder to keep gpuwheel's {name} in", fix)


def tools_dir() -> Path:
    chosen = os.environ.get("GPUWHEEL_TOOLS_DIR")
    if chosen:
        return expand_home(Path(chosen)).resolve()
    return _default("tools", "Set HOME, or both GPUWHEEL_TOOLS_DIR and GPUWHEEL_CACHE_DIR.")


def cache_dir(chosen: Path | None) -> Path:
    if chosen:
        return expand_home(chosen).resolve()
    return _default("cache", "Set HOME or GPUWHEEL_CACHE_DIR, or pass --cache-dir.")


def cache_size(text: str) -> int:
    if text == os.environ.get("GPUWHEEL_CACHE_SIZE"):
        return parse_size(text, "GPUWHEEL_CACHE_SIZE")
    return parse_size(text, "--cache-size")


def parse_size(text: str, flag: str) -> int:
    try:
        return units.parse_size(text)
    except ValueError:
        raise UsageError(f"{flag} takes a size such as 7G or 512M, not {text!r}") from None
