"""Where a setting was written."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

_MARK = "gpuwheel-is-looking-for-this-line"


@dataclass(frozen=True)
class Place:
    """A key in a settings file, or a flag."""

    origin: str  # the file or the flag
    document: str = field(default="", repr=False)
    table: tuple[str, ...] = ()  # where the settings start in the document
    keys: tuple[str | int, ...] = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.origin, self.document, self.table, (*self.keys, key))

    @cached_property
    def line(self) -> int | None:
        """No TOML parser records lines, but tomlkit keeps the layout: change the value and find the change."""
        import tomlkit  # slow to import and to run, and only errors need a line

        with suppress(LookupError, TypeError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(self.document)
            path: list[str | int] = [*self.table, *self.keys]
            *parents, key = path
            parent: Any = document
            for step in parents:
                parent = parent[step]
            while (inner := _first_key(parent[key])) is not None:
                parent, key = parent[key], inner
            parent[key] = _MARK
            before, found, _ = tomlkit.dumps(document).partition(_MARK)
            return before.count("\n") + 1 if found else None
        return None

    def __str__(self) -> str:
        if not self.document or not self.keys:
            return self.origin
        key = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.keys).removeprefix(".")
        line = self.line
        return f"{self.origin}:{line}, {key}" if line else f"{self.origin}, {key}"


def _first_key(value: object) -> str | int | None:
    """Where to step into a table, which cannot be replaced without moving it."""
    if isinstance(value, dict):
        return next(iter(value), None)
    return 0 if isinstance(value, list) and value and isinstance(value[0], dict) else None
