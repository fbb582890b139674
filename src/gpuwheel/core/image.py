"""Describes the image of a sandbox, for the runners that can build one."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Copy:
    """A step that copies a local file or folder into the image."""

    source: Path
    target: str


@dataclass(frozen=True)
class Image:
    """A base image, and the steps that extend it."""

    name: str | None = None  # in a registry; None is the runner's default image
    python: str | None = None  # the version to add to it
    steps: tuple[str | Copy, ...] = ()  # a text is a shell script
