"""Keeps the lines of a raw string, such as a kernel for NVRTC, from being taken for directives."""

import re
from collections.abc import Iterator

from gpuwheel.compiler.server.call import NotUnderstood

_DIRECTIVE = b"\n#"
_MASKED = b"\n\0#"
# Whatever can hide a quote, or the R before one. Preprocessed text has no comments.
_TOKEN = re.compile(
    rb"""
      (?P<raw> (?:u8|[uUL])? R" (?P<delimiter>[^\s()\\]{0,16}) \( (?s:.*?) \) (?P=delimiter) " )
    | " (?:\\.|[^"\\\n])*+ "    # a string
    | ' (?:\\.|[^'\\\n])*+ '    # a character
    | \d[\w.']*                 # a number, perhaps with separators
    | \w+                       # a name
    | \n
    """,
    re.VERBOSE,
)


def mask(text: bytes) -> bytes:
    """Return `text` with no line of a raw string starting with `#`."""
    if _MASKED in text:
        raise NotUnderstood("it has a NUL character")
    parts, done = [], 0
    for raw in _raw_strings(text):
        parts += [text[done : raw.start()], raw[0].replace(_DIRECTIVE, _MASKED)]
        done = raw.end()
    return b"".join([*parts, text[done:]])


def unmask(text: bytes) -> bytes:
    return text.replace(_MASKED, _DIRECTIVE)


def _raw_strings(text: bytes) -> Iterator[re.Match[bytes]]:
    """Only the few lines that have R" in them are split into tokens."""
    candidate = text.find(b'R"')
    while candidate >= 0:
        line_end = len(text)
        for token in _TOKEN.finditer(text, text.rfind(b"\n", 0, candidate) + 1):
            if token["raw"]:
                yield token
            elif token[0] == b"\n":
                line_end = token.end()
                break
        candidate = text.find(b'R"', line_end)
