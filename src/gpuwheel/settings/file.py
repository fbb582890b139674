"""The text of a settings file, which is read only once and can be sent to a container."""

import codecs
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import shown_path

MAX_FILE_SIZE = 1 << 20


@dataclass(frozen=True)
class SettingsFile:
    """A settings file as it was when it was read."""

    name: str  # Messages call the file by this name.
    text: str
    is_pyproject: bool

    @classmethod
    def read(cls, path: Path, shown: str = "") -> Self:
        """Read the file at `path`. `shown` takes the place of that path in messages."""
        if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (never raise)
            return cls._read_pipe(path, shown)
        return cls._read(path, shown)

    @classmethod
    @cache
    def _read_pipe(cls, path: Path, shown: str) -> Self:
        """Return the same text each time, although a pipe gives it only once."""
        return cls._read(path, shown)

    @classmethod
    def _read(cls, path: Path, shown: str) -> Self:
        name = shown or shown_path(path)
        try:
            with path.open("rb") as stream:
                data = stream.read(MAX_FILE_SIZE + 1)
            if len(data) > MAX_FILE_SIZE:
                raise UsageError(f"{name} is larger than the limit of 1 MiB")
            is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise UsageError(f"{name} is not UTF-8 text", "Save it as UTF-8.") from None
        return cls(name, text.replace("\r\n", "\n"), path.name == "pyproject.toml")
