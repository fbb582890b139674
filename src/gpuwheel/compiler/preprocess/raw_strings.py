"""Keeps the lines of a raw string, such as an NVRTC kernel, from being read as directives."""

import re
from collections.abc import Iterator

from gpuwheel.compiler.server.call import NotUnderstood

_DIRECTIVE = b"\n#"
_MASKED = b"\n\0#"
RAW_STRING = rb'''R"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)\)(?P=delimiter)"'''
# These are all the tokens that can hide a quote, or the R before one. Preprocessed text has no
# comments.
_TOKEN = re.compile(
    rb"""
      (?P<raw> (?:u8|[uUL])? %s )
    | " (?:\\.|[^"\\\n])*+ "    # a string
    | ' (?:\\.|[^'\\\n])*+ '    # a character
    | \d[\w.']*                 # a number, perhaps with separators
    | \w+                       # a name
    | \n
    """
    % RAW_STRING,
    re.VERBOSE,
)


def mask(text: bytes) -> bytes:
    """Return `text` with no line of a raw string starting with `#`."""
    if _MASKED in text:
        raise NotUnderstood("it has a NUL character")
    parts = []
    position = 0
    for raw in _raw_strings(text):
        parts.append(text[position : raw.start()])
        parts.append(raw[0].replace(_DIRECTIVE, _MASKED))
        position = raw.end()
    parts.append(text[position:])
    return b"".join(parts)


def unmask(text: bytes) -> bytes:
    """Undo `mask`."""
    return text.replace(_MASKED, _DIRECTIVE)


def _raw_strings(text: bytes) -> Iterator[re.Match[bytes]]:
    """Yield each raw string. For speed, only lines that contain R" are split into tokens."""
    candidate = text.find(b'R"')
    while candidate >= 0:
        line_start = text.rfind(b"\n", 0, candidate) + 1
        line_end = len(text)
        for token in _TOKEN.finditer(text, line_start):
            if token["raw"]:
                yield token
            elif token[0] == b"\n":
                line_end = token.end()
                break
        candidate = text.find(b'R"', line_end)
