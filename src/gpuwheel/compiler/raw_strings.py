"""Keeps the lines of a raw string, such as a kernel for NVRTC, from being taken for directives."""

import re

from gpuwheel.compiler.call import NotUnderstood

_DIRECTIVE = b"\n#"
_MASKED = b"\n\0#"
_START = re.compile(rb'R"([^\s()\\]{0,16})\(')
# Whole tokens, then the prefix that a raw string may have. Preprocessed text has no comments.
_BEFORE_A_RAW_STRING = re.compile(
    rb"""(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\d[\w.']*+|(?!(?:u8|[uUL])\Z)\w++(?!\Z)|[^"'\w])*+(?:u8|[uUL])?"""
)


def mask(text: bytes) -> bytes:
    """Return `text` with no line of a raw string starting with `#`."""
    if _MASKED in text:
        raise NotUnderstood("it has a NUL character")
    parts, done = [], 0
    for start in _START.finditer(text):
        if start.start() < done:
            continue
        line_start = max(text.rfind(b"\n", done, start.start()) + 1, done)
        end = text.find(b")" + start[1] + b'"', start.end())
        if end < 0 or not _BEFORE_A_RAW_STRING.fullmatch(text[line_start : start.start()]):
            continue
        end += len(start[1]) + 2
        parts += [text[done : start.start()], text[start.start() : end].replace(_DIRECTIVE, _MASKED)]
        done = end
    return b"".join([*parts, text[done:]])


def unmask(text: bytes) -> bytes:
    return text.replace(_MASKED, _DIRECTIVE)
