"""Where gpuwheel keeps things between runs, and how much."""

import os
import re
from pathlib import Path

import click

from gpuwheel.core.errors import UsageError

cache_dir_option = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="GPUWHEEL_CACHE_DIR",
    help="Where compile results are kept.",
)
cache_size_option = click.option(
    "--cache-size", metavar="SIZE", default="10G", show_default=True, envvar="GPUWHEEL_CACHE_SIZE", help="Their limit."
)


def _users_cache() -> Path:
    import platformdirs  # `plan` has no use for it

    return platformdirs.user_cache_path("gpuwheel")


def tools_dir() -> Path:
    chosen = os.environ.get("GPUWHEEL_TOOLS_DIR")
    return Path(chosen or _users_cache() / "tools").expanduser().resolve()


def cache_dir(chosen: Path | None) -> Path:
    return (chosen or _users_cache() / "cache").expanduser().resolve()


def parse_size(text: str, flag: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?|0", text.strip().lower())):
        raise UsageError(f"{flag} takes a size such as 7G or 512M, not {text!r}")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match[1] else 0
