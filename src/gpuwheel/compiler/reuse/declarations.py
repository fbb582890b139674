"""Compares what two sets of headers declare, where a file could notice without an error.

If a name is missing altogether, the compile fails, and the real headers are then used. But a
template can ask whether a type is complete or a function exists, and a call can find another
overload. Those compile either way, so they have to be looked for.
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
# The groups are the keyword, the type's name, and what starts its definition if one follows.
_TYPE = re.compile(
    rb"(struct|union|class)\s+(?:__attribute__\s*\(\(.*?\)\)\s+)?"
    rb"(\w++)\s*+(?!::)(?:final\s*)?"
    rb"(\{|:(?!:)|;|)"
)


@dataclass(frozen=True)
class _Parts:
    """A preprocessed text, sorted by where its lines come from."""

    own: bytes
    headers: bytes  # This is everything that is not own text.
    standard_lines: frozenset[bytes]
    python_typedefs: frozenset[bytes]

    @classmethod
    def of(cls, text: PreprocessedText) -> Self:
        files = set(text.files.values())
        header_files = {file for file in files if not is_own(file)}
        standard_files = {file for file in files if is_standard(file)}
        own, headers, standard = [], [], []
        typedefs: set[bytes] = set()
        for file, piece in text.pieces():
            if file in header_files:
                headers.append(piece)
            else:
                own.append(piece)
            if file in standard_files:
                standard.append(piece)
            if file.startswith(f"{paths.PYTHON}/"):
                typedefs.update(_TYPEDEF.findall(piece))
        standard_lines = frozenset(b"\n".join(standard).split(b"\n"))
        return cls(b"\n".join(own), b"\n".join(headers), standard_lines, frozenset(typedefs))

    def types(self) -> tuple[set[bytes], set[bytes]]:
        """Return the types that are defined, and those that are declared without a definition."""
        defined, declared = set(), set()
        for keyword, name, after in {*_TYPE.findall(self.own), *_TYPE.findall(self.headers)}:
            if after in (b"{", b":"):
                defined.add(name)
            elif keyword != b"class" or after == b";":  # Any other is a template's parameter.
                declared.add(name)
        return defined, declared - defined


def declare_the_same(first: PreprocessedText, second: PreprocessedText) -> bool:
    """Whether the own text, which both texts share, names nothing that only one declares."""
    one, other = _Parts.of(first), _Parts.of(second)
    defined, incomplete = one.types()
    other_defined, other_incomplete = other.types()
    complete_in_only_one = (defined & other_incomplete) | (other_defined & incomplete)
    if complete_in_only_one & set(_NAME.findall(one.own)):
        return False

    # A typedef can hide a function: with Python's headers, digit(x) is a cast.
    called = set(_CALLED.findall(one.own))
    typedefs_in_only_one = one.python_typedefs ^ other.python_typedefs
    if called & typedefs_in_only_one:
        return False
    return not (_has_more_functions(one, other, called) or _has_more_functions(other, one, called))


def _has_more_functions(one: _Parts, other: _Parts, called: set[bytes]) -> bool:
    """Whether the standard headers of `one` declare a function in `called` that `other` lacks."""
    extra_lines = b"\n".join(one.standard_lines - other.standard_lines)
    # For example, <stdlib.h> brings in the overloads of std::abs with a using-declaration.
    if called & set(_USING.findall(extra_lines)):
        return True
    candidates = called & set(_CALLED.findall(extra_lines))
    return any(not _has_word(other.headers, name) for name in candidates)


def _has_word(text: bytes, word: bytes) -> bool:
    # A pattern that starts with the word itself is much faster than one that starts with \b.
    return re.search(rb"%s(?<!\w%s)\b" % (word, word), text) is not None
