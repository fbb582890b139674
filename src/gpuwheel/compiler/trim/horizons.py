"""The last place in a text from which something may be used. A place is a section's number."""

import sys
from collections.abc import Iterable
from typing import Generic, TypeVar

END = sys.maxsize
NEVER = -1

_Key = TypeVar("_Key")


class Horizons(dict[_Key, int], Generic[_Key]):
    """The horizon of each thing. That of a thing which is not listed is NEVER."""

    def __missing__(self, key: _Key) -> int:
        return NEVER

    def extend(self, keys: Iterable[_Key], horizon: int) -> None:
        for key in keys:
            if self.get(key, NEVER) < horizon:
                self[key] = horizon
