"""Finds the ways in which a source file looks at other files without including them.

These leave no trace in the preprocessed text, so they have to be read from the file itself.
"""

import os
import re
from dataclasses import dataclass

_LINE_CONTINUATION = re.compile(rb"(?:\\|\?\?/)[ \t]*\r?\n")
# Libraries wrap __has_include in macros such as FMT_HAS_INCLUDE.
_PROBE = re.compile(
    rb'(?:has_include|HAS_INCLUDE)\w*(?:\s*\(\s*(?:<([^>\n\0]+)>|"([^"\n\0]+)")\s*\))?'
)
# These come before a mention that only asks whether the compiler has __has_include.
_ASKS_FOR_SUPPORT = re.compile(
    rb"(?:\bdefined[\s(]*|#\s*(?:ifn?def|undef)\s+|#\s*(?:endif|else)\b.*)\w*\Z"
)
# Such a wrapper hides nothing, because its own uses are found by its name.
_WRAPPER = re.compile(
    rb"#\s*define\s+\w*HAS_INCLUDE\w*\((\w+)\)[ \t]+(?:__has_include\(\1\)|[01]|false)[ \t\r]*$",
    re.M,
)
_DEFINITION = re.compile(rb"\bdefine\b")
_OTHER_INPUT = re.compile(rb"(?:#|%:)\s*embed\b|__has_embed\s*\(|GCC\s+dependency")


@dataclass(frozen=True)
class Probes:
    """How one file looks at other files without including them."""

    # It gives these headers to __has_include.
    names: frozenset[str] = frozenset()
    # It gives __has_include a macro, which could expand to any name.
    has_hidden_names: bool = False
    # It uses #embed or #pragma GCC dependency.
    has_other_inputs: bool = False


def find_probes(data: bytes) -> Probes:
    """Return the probes in a file's contents.

    This runs for every header, so a quick search for a substring comes before each pattern.
    """
    if b"\\" in data or b"??/" in data:
        data = _LINE_CONTINUATION.sub(b"", data)
    has_other_inputs = False
    if b"embed" in data or b"dependency" in data:
        has_other_inputs = _OTHER_INPUT.search(data) is not None
    if b"has_include" not in data and b"HAS_INCLUDE" not in data:
        return Probes(has_other_inputs=has_other_inputs)

    names = set()
    has_hidden_names = False
    data = _WRAPPER.sub(b"", data)
    for match in _PROBE.finditer(data):
        line_start = data.rfind(b"\n", 0, match.start()) + 1
        before = data[line_start : match.start()]
        angled, quoted = match.groups()
        if angled or quoted:
            names.add(os.fsdecode(angled or quoted))
        # In a definition, the parts of <name.h> can be macros.
        is_literal = bool(quoted) or (bool(angled) and not _DEFINITION.search(before))
        if not is_literal and not _ASKS_FOR_SUPPORT.search(before):
            has_hidden_names = True
    return Probes(frozenset(names), has_hidden_names, has_other_inputs)
