"""What a folder and a bucket both offer to a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gpuwheel.publish.artifact import Artifact, other_bytes


@dataclass(frozen=True)
class Stored:
    """A file as it was when it was read."""

    data: bytes
    version: str  # It changes whenever the data does.


class Storage(Protocol):
    """Files by name, with forward slashes. A reader sees a file complete or not at all."""

    title: str

    def read(self, name: str) -> Stored | None:
        """Return a page or the catalogue, or None if there is no such file."""

    def swap(self, name: str, data: bytes, old: Stored | None) -> None:
        """Write a page or the catalogue, or raise WriteConflict if it is no longer `old`."""

    def sha256(self, name: str) -> str | None:
        """Return the file's sha256, or None if there is no such file."""

    def create(self, name: str, artifact: Artifact) -> bool:
        """Store a file that is never replaced. Return False if the name was already taken."""

    def delete(self, name: str) -> None:
        """Delete the file if it exists."""

    def listing(self) -> list[str]:
        """Return the names of the files at the top level."""

    def page_names(self, folder: str) -> Sequence[str]:
        """Return the names under which a web server looks for the page of `folder`.

        `folder` is empty or ends with a slash.
        """

    def require_access(self) -> None:
        """Raise an error if it is clear already that writing would fail."""


def put(storage: Storage, name: str, artifact: Artifact) -> bool:
    """Store the artifact unless it is there, and return whether it had to be uploaded."""
    existing = storage.sha256(name)
    if existing is None:
        if storage.create(name, artifact):
            return True
        existing = storage.sha256(name)  # Another publisher was first.
    if existing != artifact.sha256:
        raise other_bytes(name, storage.title, existing or "unknown", artifact.sha256)
    return False
