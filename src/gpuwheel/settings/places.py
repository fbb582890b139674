"""Finds the file, line and key at which a setting was written, for error messages."""

import re
import tomllib
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

_MAY_START_STATEMENT = re.compile(r"""(?m)^[ \t]*(\[|([\w. \t-]|"(\\.|[^"\\\n])*"|'[^'\n]*')+=)""")


@dataclass(frozen=True)
class Place:
    """A key in a settings file, or a flag."""

    origin: str  # This is the name of the file or the flag.
    document: str = field(default="", repr=False)  # This is the file's text.
    table: tuple[str, ...] = ()  # These keys lead to the settings, as ("tool", "gpuwheel") do.
    keys: tuple[str | int, ...] = ()  # These lead on from there to the value.

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.origin, self.document, self.table, (*self.keys, key))

    @cached_property
    def line(self) -> int | None:
        """The number of the key's line.

        No TOML parser records lines, so this searches for the shortest start of the document that
        has the key.
        """
        cuts = [match.start() for match in _MAY_START_STATEMENT.finditer(self.document)]
        cuts.append(len(self.document))

        def last_valid_cut(index: int) -> int:
            # A cut may lie inside a value of many lines, and then the start is not valid TOML.
            while index > 0 and _parse_start(self.document, cuts[index]) is None:
                index -= 1
            return cuts[index]

        def has_key(index: int) -> bool:
            value = _parse_start(self.document, last_valid_cut(index))
            try:
                for key in (*self.table, *self.keys):
                    value = value[key]
            except (LookupError, TypeError):
                return False
            return True

        first_with_key = bisect_left(range(len(cuts)), True, key=has_key)
        if not 0 < first_with_key < len(cuts):
            return None
        return self.document.count("\n", 0, last_valid_cut(first_with_key - 1)) + 1

    def __str__(self) -> str:
        if not self.document or not self.keys:
            return self.origin
        path = ""
        for key in self.keys:
            if isinstance(key, int):
                path += f"[{key}]"
            else:
                path += f".{key}"
        path = path.removeprefix(".")
        if self.line:
            return f"{self.origin}:{self.line}, {path}"
        return f"{self.origin}, {path}"


@lru_cache(maxsize=256)
def _parse_start(document: str, end: int) -> Any:
    """Return the parsed document up to `end`, or None if that part is not valid TOML."""
    try:
        return tomllib.loads(document[:end])
    except tomllib.TOMLDecodeError:
        return None
