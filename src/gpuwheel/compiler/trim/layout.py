"""Sorts the sections of a text into those that can be trimmed and those that must stay whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from gpuwheel.compiler.trim.sections import Parsed, Section
from gpuwheel.compiler.trim.statements import AT_GLOBAL_SCOPE, OpenBlocks


@dataclass(frozen=True, slots=True)
class Place:
    """Where a declaration stands. Sections are numbered from the start of the text."""

    start: int  # This is its section.
    last_start: int  # This differs only if its header is included twice.
    end: int  # This is the last section of its header, which is after all that the header includes.
    # The fixed text has named these namespaces up to there. Any of them may be in use.
    namespaces: frozenset[bytes]

    def up_to(self, later: Self) -> Self:
        """Return the place of a declaration that stands both here and at `later`."""
        return replace(later, start=self.start)


@dataclass(frozen=True, slots=True)
class Trimmable:
    """A section from which statements can be left out."""

    parsed: Parsed
    place: Place


@dataclass(frozen=True, slots=True)
class Fixed:
    """A section that stays whole."""

    section: Section
    # The fixed text has named these namespaces up to here. Any of them may be open, or in use.
    namespaces: frozenset[bytes]


def lay_out(sections: Sequence[Section]) -> list[Fixed | Trimmable]:
    """Parse each of torch's sections that starts between two statements of a known namespace."""
    layout: list[Fixed | Trimmable] = []
    ends = {section.file: number for number, section in enumerate(sections)}
    namespaces: frozenset[bytes] = frozenset()
    depth = 0
    blocks: OpenBlocks | None = AT_GLOBAL_SCOPE
    for number, section in enumerate(sections):
        depth += section.depth_change
        parsed = section.parsed(blocks) if blocks else None
        if parsed:
            layout.append(Trimmable(parsed, Place(number, number, ends[section.file], namespaces)))
            blocks = parsed.blocks_after
            continue
        named = section.namespaces.union(blocks[-1].path if blocks else ())
        if not named <= namespaces:
            namespaces |= named
        layout.append(Fixed(section, namespaces))
        if section.last_character:
            is_at_global_scope = depth == 0 and section.last_character in b";}"
            blocks = AT_GLOBAL_SCOPE if is_at_global_scope else None
    return layout
