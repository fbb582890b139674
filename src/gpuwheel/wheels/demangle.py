"""Shows a C++ symbol as it was written."""

import re
from contextlib import suppress

import pycxxfilt

# Each reference to an earlier part can multiply the result, so a short symbol can stand for gigabytes.
_REFERENCE = {"_": re.compile(r"[ST][0-9A-Z]*_|Dp|sp"), "?": re.compile(r"[0-9]")}
_MOST_REFERENCES, _LONGEST = 20, 1000


def demangle(symbol: str) -> str:
    """What cannot be read stays as it is."""
    references = _REFERENCE.get(symbol[:1])
    if (
        references
        and len(symbol) <= _LONGEST
        and len(references.findall(symbol)) <= _MOST_REFERENCES
    ):
        with suppress(ValueError):
            return (pycxxfilt.demangle(symbol) or symbol)[:_LONGEST]
    return symbol[:_LONGEST]
