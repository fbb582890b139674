"""Shows a C++ symbol as it was written."""

import re

import pycxxfilt

# A mangled name can refer back to its earlier parts. Each such reference can multiply the result,
# so that a short symbol stands for gigabytes. "_" starts the names of GCC, and "?" those of MSVC.
_REFERENCE = {"_": re.compile(r"[ST][0-9A-Z]*_|Dp|sp"), "?": re.compile(r"[0-9]")}
_MOST_REFERENCES = 20
_LONGEST = 1000


def demangle(symbol: str) -> str:
    """Return a symbol as it reads in C++, or as it is if it cannot be demangled safely."""
    if len(symbol) > _LONGEST:
        return symbol[:_LONGEST]
    references = _REFERENCE.get(symbol[:1])
    if not references or len(references.findall(symbol)) > _MOST_REFERENCES:
        return symbol
    try:
        demangled = pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
    return demangled[:_LONGEST]
