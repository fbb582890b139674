"""Patterns for the little of C++'s syntax that trimming needs.

In this package, a group that must not backtrack is atomic, and never has a possessive quantifier.
Before Python 3.11.5, and so on Debian 12, such a quantifier on a group can give a wrong match.
"""

import re

from gpuwheel.compiler.preprocess.raw_strings import RAW_STRING

_MAX_DEPTH = 40
_MAX_ANGLE_DEPTH = 10


def _nested(opening: bytes, closing: bytes, between: bytes, depth: int) -> bytes:
    """Return a pattern for a pair of brackets, with at most `depth` pairs inside each other."""
    pattern = rb"%s(?>(?:%s)*)%s" % (opening, between, closing)
    for _ in range(depth):
        pattern = rb"%s(?>(?:%s|%s)*)%s" % (opening, between, pattern, closing)
    return pattern


BRACES = _nested(rb"\{", rb"\}", rb"[^{}]++", _MAX_DEPTH)
PARENTHESES = _nested(rb"\(", rb"\)", rb"[^()]++", _MAX_DEPTH)
# This is a list of template arguments from which the contents of parentheses have been removed.
ANGLES = _nested(b"<", b">", rb"[^<>;]++", _MAX_ANGLE_DEPTH)
NAME = rb"[A-Za-z_$][\w$]*+"

_NAME = re.compile(NAME)
_PRAGMA_OF_A_LOOP = re.compile(rb"\n#pragma ((?:unroll|GCC unroll|omp (?:parallel|simd|for))\b.*)")
_NOT_CODE = re.compile(
    rb"""
      \n\#[^\n]*+
    | %s
    | "(?>(?:[^"\\\n]++|\\.)*)"
    | '(?<![0-9A-Fa-f]')(?>(?:[^'\\\n]++|\\.)*)'   # After a digit, it may be a separator: 1'000.
    | '(?:(?<=\bcase')|(?<=\bu8'))(?>(?:[^'\\\n]++|\\.)*)'
    """
    % RAW_STRING,
    re.VERBOSE,
)


def names_in(code: bytes) -> list[bytes]:
    return _NAME.findall(code)


def code_of(text: bytes) -> bytes:
    """Return `text` with spaces for its directives, and only the quotes of its literals.

    The pragma of a loop may use constants and functions, so it becomes a statement. Everything else
    stays at its position.
    """
    return _NOT_CODE.sub(_blank, text)


def _blank(match: re.Match[bytes]) -> bytes:
    length = match.end() - match.start()
    if not match[0].startswith(b"\n"):
        return b'""'.ljust(length)
    pragma = _PRAGMA_OF_A_LOOP.match(match[0])
    if pragma:
        return (pragma[1] + b";").rjust(length)
    return b" " * length
