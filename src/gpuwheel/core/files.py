"""Small helpers for files and their names."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        # A failed write names no file, and no user has heard of the temporary one.
        names_temporary = str(temporary) in (str(error.filename), str(error.filename2))
        if error.errno and (error.filename is None or names_temporary):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # a read-only file system refuses even that
            temporary.unlink()


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Make an OSError in the block name `place`.

    By itself, a failed write names no file, and a failed copy names its source.
    """
    try:
        yield
    except OSError as error:
        error.filename = str(place)
        raise


def expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        message = f"cannot find the home folder that {path} starts with"
        raise UsageError(message, "Set HOME, or give the whole path.") from None


def _nearest_existing(folder: Path) -> Path:
    """Return `folder` or its nearest parent that exists, as far as this user can see."""
    path = folder.absolute()
    while not os.path.exists(path) and path != path.parent:  # noqa: PTH110 (never raises)
        path = path.parent
    return path


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    existing = _nearest_existing(folder)
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def require_writable(folder: Path, fix: str) -> None:
    if not is_writable(folder):
        raise UsageError(f"cannot write to {_nearest_existing(folder)}", fix)


def require_space(folder: Path, size: int, purpose: str) -> None:
    free = shutil.disk_usage(_nearest_existing(folder)).free
    if free < size:
        raise GpuwheelError(
            f"{purpose} needs about {size / 1e9:.1f} GB in {folder}, "
            f"where {free / 1e9:.1f} GB are free",
            "Free some space (`gpuwheel cache prune`), "
            "or point --cache-dir and GPUWHEEL_TOOLS_DIR at a larger disk.",
        )


def write_script(path: Path, line: str) -> None:
    """Write an executable shell script of one line."""
    with replacing(path) as temporary:
        temporary.write_text(f"#!/bin/sh\n{line}\n", encoding="utf-8", errors="surrogateescape")
        temporary.chmod(0o755)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*values: object) -> str:
    """Return the sha256 of `values`, which must be JSON data or have a stable `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def shown_path(path: Path) -> str:
    """Return `path` for a message: relative if it is in the working folder, else whole."""
    try:
        relative = os.path.relpath(path)
    except ValueError:  # on another drive
        return str(path)
    if relative.startswith(".."):
        return str(path)
    return relative
