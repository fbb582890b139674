"""Trims one preprocessed text."""

import threading
from dataclasses import dataclass

from gpuwheel.compiler.preprocess import raw_strings
from gpuwheel.compiler.trim.index import Index
from gpuwheel.compiler.trim.layout import Fixed, Trimmable, lay_out
from gpuwheel.compiler.trim.reach import Reach
from gpuwheel.compiler.trim.sections import split_sections

# Texts share their parsed sections. Threads would gain nothing here, and would parse them twice.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Trimmed:
    """A trimmed text, and what was left out of it."""

    text: bytes
    headers: int  # So many of torch's headers declare anything.
    headers_left_out: int  # Nothing of so many was kept.


def trim(text: bytes) -> Trimmed:
    """Return `text` without the declarations of torch that the rest of it cannot reach."""
    with _ONE_AT_A_TIME:
        layout = lay_out(split_sections(b"\n" + raw_strings.mask(text)))
        fixed = [each for each in layout if isinstance(each, Fixed)]
        trimmable = [each for each in layout if isinstance(each, Trimmable)]
        kept = Reach(Index(trimmable), fixed).kept
        pieces = []
        for each in layout:
            if isinstance(each, Fixed):
                pieces.append(each.section.text)
            else:
                pieces.append(each.parsed.text_with_only(kept))

    headers, headers_kept = set(), set()
    for each in trimmable:
        section, declarations = each.parsed.section, each.parsed.declarations
        if section.is_from_torch and declarations:
            headers.add(section.file)
            if not kept.keys().isdisjoint(declarations):
                headers_kept.add(section.file)
    trimmed = raw_strings.unmask(b"".join(pieces)).removeprefix(b"\n")
    return Trimmed(trimmed, len(headers), len(headers - headers_kept))
