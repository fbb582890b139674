"""Finds the ways in which a source file looks at other files without including them.

These leave no trace in the preprocessed text, so they have to be read from the file itself.
"""

import os
import re
from dataclasses import dataclass

_SPLICE = re.compile(rb"(?:\\|\?\?/)[ \t]*\r?\n")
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
    names: frozenset[str] = frozenset()  # the headers that it gives to __has_include
    has_hidden_names: bool = (
        False  # it gives __has_include a macro, which may put any name together
    )
    has_other_inputs: bool = False  # #embed, or #pragma GCC dependency


def find_probes(data: bytes) -> Probes:
    data = _SPLICE.sub(b"", data) if b"\\" in data or b"??/" in data else data
    has_other_inputs = (b"embed" in data or b"dependency" in data) and bool(
        _OTHER_INPUT.search(data)
    )
    names, has_hidden_names = set(), False
    if b"has_include" in data or b"HAS_INCLUDE" in data:
        data = _WRAPPER.sub(b"", data)
        for match in _PROBE.finditer(data):
            before = data[data.rfind(b"\n", 0, match.start()) + 1 : match.start()]
            angled, quoted = match.groups()
            if angled or quoted:
                names.add(os.fsdecode(angled or quoted))
            # In a definition, the parts of <name.h> can be macros.
            is_spelt_out = quoted or (angled and not _DEFINITION.search(before))
            if not is_spelt_out and not _ASKS_FOR_SUPPORT.search(before):
                has_hidden_names = True
    return Probes(frozenset(names), has_hidden_names, has_other_inputs)
