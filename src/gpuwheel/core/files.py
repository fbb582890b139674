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
        if error.errno and (
            error.filename is None or str(temporary) in map(str, (error.filename, error.filename2))
        ):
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
    """A folder that this user may not enter counts as the nearest."""
    paths = (folder.absolute(), *folder.absolute().parents)
    return next(filter(os.path.exists, paths))


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    existing = _nearest_existing(folder)
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def require_writable(folder: Path, fix: str) -> None:
    if not is_writable(folder):
        raise UsageError(f"cannot write to {_nearest_existing(folder)}", fix)


def require_space(folder: Path, size: int, purpose: str) -> None:
    if (free := shutil.disk_usage(_nearest_existing(folder)).free) < size:
        raise GpuwheelError(
            f"{purpose} needs about {size / 1e9:.1f} GB in {folder}, where {free / 1e9:.1f} GB are free",
            "Free some space (`gpuwheel cache prune`), or point --cache-dir and GPUWHEEL_TOOLS_DIR at a larger disk.",
        )


def write_script(path: Path, line: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(f"#!/bin/sh\n{line}\n", encoding="utf-8", errors="surrogateescape")
        temporary.chmod(0o755)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*values: object) -> str:
    """A name for `values`, which are JSON data or have a stable text."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def shown_path(path: Path) -> str:
    try:
        relative = os.path.relpath(path)
    except ValueError:  # on another drive
        return str(path)
    return str(path) if relative.startswith("..") else relative
