"""Small helpers for files and their names."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, in one step, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_script(path: Path, line: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(f"#!/bin/sh\n{line}\n", encoding="utf-8", errors="surrogateescape")
        temporary.chmod(0o755)


def digest_of(*values: object) -> str:
    """A name for `values`, which are JSON data or have a stable text."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def shown_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
