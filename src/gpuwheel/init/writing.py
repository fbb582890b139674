"""Puts new settings into a project, and changes nothing that was there."""

import os
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.files import replacing
from gpuwheel.sources.project import text_of

TABLE = "tool.gpuwheel."


def file_for(folder: Path) -> Path:
    """A new pyproject.toml would change how pip builds the project, and an inline `tool` table takes no more."""
    pyproject, own = folder / "pyproject.toml", folder / "gpuwheel.toml"
    try:
        tomllib.loads(f"{text_of(pyproject)}\n[{TABLE[:-1]}]\n")
    except tomllib.TOMLDecodeError:
        return own
    return pyproject if pyproject.is_file() else own


def append(file: Path, text: str) -> None:
    """With the file's own line endings."""
    file = file.resolve()
    before = file.read_bytes() if file.exists() else b""
    ending = b"\r\n" if b"\r\n" in before else b"\n"
    gap = ending * (
        0
        if not before.strip() or before.endswith(ending * 2)
        else 1
        if before.endswith(ending)
        else 2
    )
    with replacing(file) as temporary:
        temporary.write_bytes(before + gap + text.encode().replace(b"\n", ending))
        if before:
            shutil.copymode(file, temporary)
            with suppress(
                AttributeError, OSError
            ):  # as root in a container, with the project mounted
                os.chown(temporary, file.stat().st_uid, file.stat().st_gid)
