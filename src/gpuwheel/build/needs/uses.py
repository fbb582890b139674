"""What the readers of build scripts find."""

from dataclasses import dataclass, field
from pathlib import Path

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
CODE_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hpp", ".cuh")


@dataclass
class Uses:
    """What a build is sure to link and to compile."""

    links: set[str] = field(default_factory=set)  # These are names as they follow -l.
    sources: set[Path] = field(default_factory=set)
