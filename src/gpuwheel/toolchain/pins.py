"""Tells where a pinned package came from. Build records store pins as plain strings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gpuwheel.core.versions import Release

_REDIST_PREFIX = "redistrib="


@dataclass(frozen=True)
class Pins:
    """One tool's pins, sorted by their origin. Each origin has a spelling of its own."""

    pypi: list[str]  # These are spelled name==version.
    conda: list[str]  # These are spelled name=version=build.
    archives: list[str]  # These are NVIDIA's archives, spelled name=version=sha256.
    redist: Release | None  # This is the release whose manifest lists the archives.

    @classmethod
    def parse(cls, pins: Iterable[str]) -> Self:
        pypi, others = [], []
        redist = None
        for pin in pins:
            if pin.startswith(_REDIST_PREFIX):
                redist = Release.parse(pin.removeprefix(_REDIST_PREFIX))
            elif "==" in pin:
                pypi.append(pin)
            else:
                others.append(pin)
        # No tool has both conda packages and archives.
        if redist:
            return cls(pypi, conda=[], archives=others, redist=redist)
        return cls(pypi, conda=others, archives=[], redist=None)


def redist_pin(release: Release) -> str:
    """Return the pin which says that a toolkit came from NVIDIA's archives of `release`."""
    return f"{_REDIST_PREFIX}{release}"
