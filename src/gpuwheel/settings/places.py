"""Where a setting was written."""

import re
import tomllib
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

_MAY_START_STATEMENT = re.compile(r"""(?m)^[ \t]*(\[|([\w. \t-]|"(\\.|[^"\\\n])*"|'[^'\n]*')+=)""")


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
        """No TOML parser records lines, so find the shortest start of the document that has the key."""
        starts = [match.start() for match in _MAY_START_STATEMENT.finditer(self.document)]
        cuts = [*starts, len(self.document)]

        def last_whole(index: int) -> int:  # a cut may lie inside a value of many lines
            return next(
                i for i in range(index, -1, -1) if _parsed(self.document, cuts[i]) is not None
            )

        def has_key(index: int) -> bool:
            value = _parsed(self.document, cuts[last_whole(index)])
            with suppress(LookupError, TypeError):
                for key in (*self.table, *self.keys):
                    value = value[key]
                return True
            return False

        end = bisect_left(range(len(cuts)), True, key=has_key)
        return (
            self.document.count("\n", 0, cuts[last_whole(end - 1)]) + 1
            if 0 < end < len(cuts)
            else None
        )

    def __str__(self) -> str:
        if not self.document or not self.keys:
            return self.origin
        key = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.keys).removeprefix(
            "."
        )
        line = self.line
        return f"{self.origin}:{line}, {key}" if line else f"{self.origin}, {key}"


@lru_cache(maxsize=256)
def _parsed(document: str, end: int) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(document[:end])
    return None
