"""Remembers the remedies that a cell needed, so that its next build does not fail first.

An unneeded library could change a wheel, since a project may use whatever it finds. So remedies are
recalled only while all that could have called for them is the same.
"""

import hashlib
import importlib.metadata
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuwheel.build import variables
from gpuwheel.build.needs.uses import CODE_SUFFIXES
from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.core.cell import Cell
from gpuwheel.core.files import digest_of, sha256_of
from gpuwheel.settings.keys import keys_of
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.files import SourceFiles

_DOCUMENTS = (".md", ".rst")
# The marks of comments count too, since a directive between them is none.
_DIRECTIVES = re.compile(rb"(?m)^[ \t]*#(?:.*\\\r?\n)*.*|/\*|\*/")


@dataclass(frozen=True)
class RemedyMemory:
    """The remedies of one cell's last build, which are kept with the compile steps."""

    run: Run
    cell: Cell
    locked: Mapping[str, Sequence[str]]

    def recall(self) -> Remedies:
        note = self.read("remedies")
        return Remedies.from_json(note["remedies"]) if note else Remedies()

    def note(self, remedies: Remedies, *, have_helped: bool) -> None:
        """Remember the remedies of the next try, or of one that has succeeded."""
        # Any line of code may need a newer library, or be the true cause of the failure.
        all_code = bool(remedies.newest) or not have_helped
        self.write("remedies", {"remedies": remedies.to_json()}, with_all_code=all_code)

    def read(self, topic: str) -> dict[str, Any] | None:
        """Return the note on `topic`, unless the settings or the source have changed since."""
        runner = self.run.machine.coordinator.runner
        entry = runner.store.get_local(self._key(topic)) if runner.mode == "reuse" else None
        if entry is None:
            return None
        note: dict[str, Any] = json.loads(entry.messages)
        if note["source"] != self._source_digest(with_all_code=note["all_code"]):
            return None
        return note

    def write(self, topic: str, note: Mapping[str, Any], *, with_all_code: bool) -> None:
        source = self._source_digest(with_all_code=with_all_code)
        text = json.dumps({**note, "source": source, "all_code": with_all_code})
        store = self.run.machine.coordinator.runner.store
        store.put_local(self._key(topic), CacheEntry(messages=text))

    def _key(self, topic: str) -> str:
        project = self.run.project
        settings = project.settings.for_cell(self.cell)
        values = [repr(getattr(settings, key.attribute)) for key in keys_of(CellSettings).values()]
        return digest_of(
            topic,
            importlib.metadata.version("gpuwheel"),
            project.metadata.name,
            project.snapshot.subdirectory,
            self.cell.to_json(),
            values,
            variables.passed(settings),
            dict(self.locked),
        )

    def _source_digest(self, *, with_all_code: bool) -> str:
        files = SourceFiles(self.run.project.snapshot.root)
        return source_digest(files, with_all_code=with_all_code)


def source_digest(files: SourceFiles, *, with_all_code: bool) -> str:
    """Return a digest of what decides which headers and libraries a build looks for.

    Of C, C++ and CUDA files, that is only their preprocessor directives.
    """
    digests = {}
    for path in files:
        if path.suffix in _DOCUMENTS or not path.is_file():
            continue
        name = os.path.relpath(path, files.root)
        if path.suffix in CODE_SUFFIXES and not with_all_code:
            directives = b"\n".join(_DIRECTIVES.findall(path.read_bytes()))
            digests[name] = hashlib.sha256(directives).hexdigest()
        else:
            digests[name] = sha256_of(path)
    return digest_of(digests)
