"""Where gpuwheel keeps things between runs, and how much."""

import os
from contextlib import suppress
from pathlib import Path

from gpuwheel.core import units
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import expand_home


def tools_dir() -> Path:
    """Return the folder for downloaded compilers, Pythons and torches."""
    chosen = os.environ.get("GPUWHEEL_TOOLS_DIR")
    if chosen:
        return expand_home(Path(chosen)).resolve()
    return _default_folder("tools", "Set HOME, or both GPUWHEEL_TOOLS_DIR and GPUWHEEL_CACHE_DIR.")


def cache_dir(chosen: Path | None) -> Path:
    """Return the folder for compile results. `chosen` is the value of --cache-dir."""
    if chosen:
        return expand_home(chosen).resolve()
    return _default_folder("cache", "Set HOME or GPUWHEEL_CACHE_DIR, or pass --cache-dir.")


def _default_folder(name: str, fix: str) -> Path:
    import platformdirs  # `plan` has no use for it

    # With no home to be found, some versions of platformdirs raise, and others leave the ~.
    with suppress(RuntimeError):
        return (platformdirs.user_cache_path("gpuwheel") / name).expanduser().resolve()
    raise UsageError(f"there is no home folder to keep gpuwheel's {name} in", fix)


def cache_size(text: str) -> int:
    """Return the cache's limit in bytes. An error names the flag or variable that gave `text`."""
    if text == os.environ.get("GPUWHEEL_CACHE_SIZE"):
        return parse_size(text, "GPUWHEEL_CACHE_SIZE")
    return parse_size(text, "--cache-size")


def parse_size(text: str, flag: str) -> int:
    """Return the bytes in a size such as 7G, which `flag` gave."""
    try:
        return units.parse_size(text)
    except ValueError:
        raise UsageError(f"{flag} takes a size such as 7G or 512M, not {text!r}") from None
