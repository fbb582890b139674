"""Reads one requirement of a fleet: its source, its marker, and whether it pins torch."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuwheel.core.errors import UsageError
from gpuwheel.core.versions import Torch
from gpuwheel.settings import kinds
from gpuwheel.sources.project import requirement_name

if TYPE_CHECKING:
    from packaging.markers import Marker
    from packaging.requirements import Requirement

_MARKER = re.compile(r"(?P<source>.*?)\s*;\s*(?P<marker>\(*\s*(?:[a-z_.]+|['\"].*)\s*[<>=!~in].*)")
_PATH_WITH_EXTRAS = re.compile(r"(?P<path>(?:[.~]|[^@:]*/).*?)\[[\w,. -]*\]")
_PINNED_TORCH = re.compile(r"(?i)torch\s*==\s*(?P<version>[0-9][\w.+]*?)(?:\.\*)?")


@dataclass(frozen=True)
class Line:
    """A requirement, a path or a URL, and the marker that follows it."""

    source: str
    marker: "Marker | None"
    place: str  # It is like "requirements.txt:3".
    requirement: "Requirement | None" = None  # With this, `source` never means a folder.

    @property
    def is_torch(self) -> bool:
        return requirement_name(self.source) == "torch"

    def pinned_torch(self) -> Torch | None:
        """Return the torch that a line for torch pins, if it pins one."""
        pinned = _PINNED_TORCH.fullmatch(self.source)
        if not pinned:
            return None
        try:
            torch: Torch = kinds.TORCHES.read(pinned["version"])[0]
        except ValueError as error:
            raise UsageError(f"{error} ({self.place})") from None
        return torch


def parse_line(text: str, place: str) -> Line:
    """Split off the marker, and drop a path's extras, which do not change its wheel."""
    source, marker = text, None
    parts = _MARKER.fullmatch(text)
    if parts:
        source, marker = parts["source"], _marker(parts["marker"], place)
    with_extras = _PATH_WITH_EXTRAS.fullmatch(source)
    if with_extras:
        source = with_extras["path"]
    return Line(source, marker, place)


def _marker(text: str, place: str) -> "Marker":
    from packaging.markers import Marker  # It is slow to import.

    try:
        marker = Marker(text)
        marker.evaluate()  # Some mistakes show only then.
    except (ValueError, KeyError):
        raise UsageError(f"{text} is not a valid marker ({place})") from None
    return marker
