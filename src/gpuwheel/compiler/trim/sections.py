"""Splits a preprocessed text into sections, and writes a section again without some statements.

A *section* is the text between two points at which the preprocessor entered or left a file. Most
sections are the same in every file of a project, so each is parsed once, and only as far as needed.
"""

import os
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gpuwheel.compiler.preprocess.own_text import is_own, is_standard, is_torch_header
from gpuwheel.compiler.preprocess.text import CHANGE_OF_FILE, split_by_file
from gpuwheel.compiler.trim.mentions import Mentions, mentions_of, scopes_of_definitions
from gpuwheel.compiler.trim.parts import Declaration, Part
from gpuwheel.compiler.trim.statements import OpenBlocks, Unbalanced, split_header
from gpuwheel.compiler.trim.syntax import code_of

# These directives affect what follows them, so they stay even where the code around them goes.
_LASTING = (
    rb"# \d|#pragma (?:GCC (?:diagnostic|visibility|push_options|pop_options|target)"
    rb"|nv_diag|diag_|push|pop)"
)
# These belong to the statement that follows them.
_ATTACHED = rb"#pragma (?:unroll|GCC unroll|omp (?:parallel|simd|for|atomic)|nv_exec_check_disable)"
_UNKNOWN_DIRECTIVE = re.compile(rb"\n(?=#)(?!%s|%s)" % (_LASTING, _ATTACHED))
_LINE_START = re.compile(rb"\n(?:(?:%s)[^\n]*)?" % _LASTING)
# These can make an object of a class that they do not name: a template of conversions, as in
# `template <class T> operator T()`, and a list after an operator, as in `x += {1, 2}`.
_CONVERTS_TO_ANYTHING = re.compile(
    rb"template\s*<[^;{}]*>[^;{}<>]*\boperator\s+\w|(?:[-+*/%&|^]|<<|>>)=\s*\{"
)
_PRAGMA = re.compile(rb"\n#pragma(.*)")


class Section:
    """The text of one file, from one change of file to the next."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        marker = CHANGE_OF_FILE.match(text)
        self.file = os.fsdecode(marker[1]) if marker else ""
        self.is_from_torch = is_torch_header(self.file)
        self._code = code_of(text)
        # So many more braces and parentheses are open after the section than before it.
        opened = self._code.count(b"{") + self._code.count(b"(")
        self.depth_change = opened - self._code.count(b"}") - self._code.count(b")")
        self.last_character = self._code.rstrip()[-1:]
        self._parsed: dict[OpenBlocks, Parsed | None] = {}

    @property
    def knows_torch(self) -> bool:
        """Whether the section may be written for torch, unlike the standard library or CUDA's."""
        return self.is_from_torch or is_own(self.file)

    @cached_property
    def may_convert_to_anything(self) -> bool:
        return self.knows_torch and _CONVERTS_TO_ANYTHING.search(self._code) is not None

    @cached_property
    def mentions(self) -> Mentions:
        return mentions_of(b" ".join([self._code, *_PRAGMA.findall(self.text)]))

    @cached_property
    def namespaces(self) -> frozenset[bytes]:
        """Return the names of the namespaces in which the section may look up its names."""
        if not self.knows_torch:
            return self.mentions.namespaces
        return self.mentions.namespaces.union(scopes_of_definitions(self._code))

    def parsed(self, blocks: OpenBlocks) -> "Parsed | None":
        """Parse the section as it stands within `blocks`. Return None if it must stay whole."""
        if blocks not in self._parsed:
            self._parsed[blocks] = self._parse(blocks)
        return self._parsed[blocks]

    def _parse(self, blocks: OpenBlocks) -> "Parsed | None":
        is_blank = not self.last_character
        if not (is_blank or self._is_trimmable()) or _UNKNOWN_DIRECTIVE.search(self.text):
            return None
        try:
            statements, blocks_after = split_header(self._code, blocks)
        except Unbalanced:
            return None
        return Parsed(self, [Declaration(self._code, each) for each in statements], blocks_after)

    def _is_trimmable(self) -> bool:
        if self.is_from_torch:
            # Headers for CUDA define kernels, which a function can instantiate without being used.
            return not self.file.endswith(".cuh")
        # torch includes the processor's intrinsics, which are larger than the standard library.
        return is_standard(self.file) and self.file.endswith("intrin.h")


@dataclass(eq=False)
class Parsed:
    """A section from which statements can be left out."""

    section: Section
    declarations: list[Declaration]
    blocks_after: OpenBlocks

    def text_with_only(self, kept: Container[Part]) -> bytes:
        """Return the section's text without what is not kept. The rest stays at its line."""
        if not any(each in kept for each in self.declarations):
            return self._emptied
        spans = []
        for declaration in self.declarations:
            if declaration in kept:
                spans += [member.span for member in declaration.members if member not in kept]
            else:
                spans.append(declaration.span)
        return self._without(spans)

    @cached_property
    def _emptied(self) -> bytes:
        return self._without(each.span for each in self.declarations)

    def _without(self, spans: Iterable[tuple[int, int]]) -> bytes:
        text = self.section.text
        pieces = []
        position = 0
        for start, end in spans:
            pieces.append(text[position:start])
            pieces += _LINE_START.findall(text, start, end)
            position = end
        pieces.append(text[position:])
        return b"".join(pieces)


def split_sections(text: bytes) -> list[Section]:
    """Split `text`, which starts with a line break, and whose raw strings are masked."""
    return list(map(_section, split_by_file(text)))


# One text has about 12,000 sections.
@lru_cache(maxsize=30_000)
def _section(text: bytes) -> Section:
    return Section(text)
