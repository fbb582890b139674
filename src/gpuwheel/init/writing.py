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
    """Return the file for the settings: pyproject.toml where possible, else gpuwheel.toml.

    A new pyproject.toml would change how pip builds the project, and one with an inline `tool`
    table cannot take another table.
    """
    pyproject, own = folder / "pyproject.toml", folder / "gpuwheel.toml"
    try:
        tomllib.loads(f"{text_of(pyproject)}\n[{TABLE[:-1]}]\n")
    except tomllib.TOMLDecodeError:
        return own
    return pyproject if pyproject.is_file() else own


def append(file: Path, text: str) -> None:
    """Add `text` after a blank line, keeping the file's line endings, mode and owner."""
    file = file.resolve()
    before = file.read_bytes() if file.exists() else b""
    ending = b"\r\n" if b"\r\n" in before else b"\n"
    if not before.strip() or before.endswith(ending * 2):
        gap = b""
    elif before.endswith(ending):
        gap = ending
    else:
        gap = ending * 2
    with replacing(file) as temporary:
        temporary.write_bytes(before + gap + text.encode().replace(b"\n", ending))
        if before:
            shutil.copymode(file, temporary)
            # The owner matters when root runs this in a container, with the project mounted.
            with suppress(AttributeError, OSError):
                os.chown(temporary, file.stat().st_uid, file.stat().st_gid)
