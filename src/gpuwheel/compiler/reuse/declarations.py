"""Compares what two sets of headers declare, where a file could notice without an error.

If a name is missing altogether, the compile fails, and the real headers are then used. But a
template can ask whether a type is complete or a function exists, and a call can find another
overload. Those compile either way, so they have to be looked for.
"""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from gpuwheel.compiler.preprocess import paths
from gpuwheel.compiler.preprocess.own_text import is_own, is_standard
from gpuwheel.compiler.preprocess.text import PreprocessedText, pieces_of, split_by_file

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


@dataclass(frozen=True, slots=True)
class _Parts:
    """Some preprocessed text, sorted by where its lines come from."""

    own: bytes
    headers: Sequence[bytes]  # This is everything that is not own text.
    standard_lines: Set[bytes]
    python_typedefs: Set[bytes]
    type_mentions: Set[tuple[bytes, bytes, bytes]]  # These are the matches of `_TYPE`.

    @classmethod
    def of(cls, text: PreprocessedText) -> Self:
        sections = list(map(_parts_of_section, split_by_file(b"\n" + text.blob.read())))
        headers: list[bytes] = []
        standard_lines: set[bytes] = set()
        typedefs: set[bytes] = set()
        type_mentions: set[tuple[bytes, bytes, bytes]] = set()
        for section in sections:
            headers += section.headers
            standard_lines |= section.standard_lines
            typedefs |= section.python_typedefs
            type_mentions |= section.type_mentions
        own = b"\n".join(section.own for section in sections if section.own)
        return cls(own, headers, standard_lines, typedefs, type_mentions)

    def types(self) -> tuple[set[bytes], set[bytes]]:
        """Return the types that are defined, and those that are declared without a definition."""
        defined, declared = set(), set()
        for keyword, name, after in self.type_mentions:
            if after in (b"{", b":"):
                defined.add(name)
            elif keyword != b"class" or after == b";":  # Any other is a template's parameter.
                declared.add(name)
        return defined, declared - defined


# A text with torch's headers has about 12,000 sections, and shares most with other texts.
@lru_cache(maxsize=30_000)
def _parts_of_section(section: bytes) -> _Parts:
    own, headers, standard = [], [], []
    typedefs: set[bytes] = set()
    for file, piece in pieces_of(section):
        if is_own(file):
            own.append(piece)
        else:
            headers.append(piece)
        if is_standard(file):
            standard += piece.split(b"\n")
        if file.startswith(f"{paths.PYTHON}/"):
            typedefs.update(_TYPEDEF.findall(piece))
    own_text, header_text = b"\n".join(own), b"\n".join(headers)
    type_mentions = {*_TYPE.findall(own_text), *_TYPE.findall(header_text)}
    return _Parts(own_text, [header_text], set(standard), typedefs, type_mentions)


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


def _has_word(texts: Sequence[bytes], word: bytes) -> bool:
    # A pattern that starts with the word itself is much faster than one that starts with \b.
    pattern = re.compile(rb"%s(?<!\w%s)\b" % (word, word))
    return any(map(pattern.search, texts))
