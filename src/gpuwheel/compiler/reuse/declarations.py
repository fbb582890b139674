"""Compares what two sets of headers declare, as far as a file's own text can notice without an error.

A name that is missing altogether is an error, and the real headers are then used. But a template can
ask whether a type is complete or a function exists, and a call can find another overload.
"""

import re
from dataclasses import dataclass
from typing import Self

from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.preprocess.own_text import is_own, is_standard
from gpuwheel.compiler.preprocess.text import PreprocessedText

_NAME = re.compile(rb"[A-Za-z_]\w*")
_CALLED = re.compile(rb"\b([A-Za-z_]\w*+)\s*[(<]")
_USING = re.compile(rb"using (?:std)?::(\w+);")
_TYPEDEF = re.compile(rb"typedef\b[^;(){}]*?(?:\(\s*\*\s*)?(\w+)\s*[;)]")
# A keyword and the name of a type, and what starts its definition if one follows.
_TYPE = re.compile(
    rb"(struct|union|class)\s+(?:__attribute__\s*\(\(.*?\)\)\s+)?(\w++)\s*+(?:final\s*)?(\{|:(?!:)|;|)"
)


@dataclass(frozen=True)
class _Parts:
    own: bytes
    headers: bytes  # all that is not own
    standard_lines: frozenset[bytes]
    python_typedefs: frozenset[bytes]

    @classmethod
    def of(cls, text: PreprocessedText) -> Self:
        own, headers, standard = [], [], []
        typedefs: set[bytes] = set()
        kinds = {label: (is_own(label), is_standard(label)) for label in text.files.values()}
        for label, piece in text.pieces():
            is_own_file, is_standard_file = kinds.get(label, (True, False))
            if is_own_file:
                own.append(piece)
            else:
                headers.append(piece)
            if is_standard_file:
                standard.append(piece)
            if label.startswith(f"{paths.PYTHON}/"):
                typedefs.update(_TYPEDEF.findall(piece))
        standard_lines = frozenset(b"\n".join(standard).split(b"\n"))
        return cls(b"\n".join(own), b"\n".join(headers), standard_lines, frozenset(typedefs))

    def types(self) -> tuple[set[bytes], set[bytes]]:
        """Return the types that are defined, and those that are declared without a definition."""
        defined, declared = set(), set()
        for keyword, name, after in {*_TYPE.findall(self.own), *_TYPE.findall(self.headers)}:
            if after in (b"{", b":"):
                defined.add(name)
            elif keyword != b"class" or after == b";":  # any other is a template's parameter
                declared.add(name)
        return defined, declared - defined


def declare_the_same(first: PreprocessedText, second: PreprocessedText) -> bool:
    """Whether the own text, which both texts share, names nothing that only one of them declares."""
    one, other = _Parts.of(first), _Parts.of(second)
    (defined, incomplete), (other_defined, other_incomplete) = one.types(), other.types()
    complete_in_only_one = (defined & other_incomplete) | (other_defined & incomplete)
    if complete_in_only_one & set(_NAME.findall(one.own)):
        return False
    called = set(_CALLED.findall(one.own))
    if called & (
        one.python_typedefs ^ other.python_typedefs
    ):  # digit(x) is a cast with Python's headers
        return False
    return not (_has_more_functions(one, other, called) or _has_more_functions(other, one, called))


def _has_more_functions(one: _Parts, other: _Parts, called: set[bytes]) -> bool:
    more = b"\n".join(one.standard_lines - other.standard_lines)
    if called & set(_USING.findall(more)):  # as <stdlib.h> brings the overloads of std::abs
        return True
    candidates = called & set(_CALLED.findall(more))
    return any(
        not re.search(rb"%s(?<!\w%s)\b" % (name, name), other.headers) for name in candidates
    )
