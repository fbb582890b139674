"""The target for bare wheels, in a folder or bucket whose index someone else keeps."""

from collections.abc import Callable, Iterator, Sequence

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.storage.base import Storage, put
from gpuwheel.publish.storage.location import storage_opener
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.template import Template


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    assert table.url
    return FilesTarget(table.url, storage_opener(table, context.base))


class FilesTarget:
    """A `Target` that only stores files. Fields in its `url` spread them over several places."""

    def __init__(self, url: Template, open_storage: Callable[[str], Storage]) -> None:
        self.title = url.text
        self._url = url
        self._open_storage = open_storage
        self._storages: dict[str, Storage] = {}
        self._listings: dict[Storage, Listing] = {}

    def _storage(self, values: Values) -> Storage:
        url = self._url.render(values)
        if url not in self._storages:
            self._storages[url] = self._open_storage(url)
        return self._storages[url]

    def place(self, artifact: Artifact) -> str:
        return f"{self._storage(artifact.recorded_wheel.values()).title}/{artifact.name}"

    def listing(self, project: str, cell: Cell | None, values: Values) -> Listing:
        storage = self._storage(values)
        if storage not in self._listings:
            self._listings[storage] = Listing(storage.listing())
        return self._listings[storage]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        return self._storage(artifact.recorded_wheel.values()).sha256(artifact.name)

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        yield from ()

    def require_access(self) -> None:
        for storage in self._storages.values():  # `place` has opened each that is needed.
            storage.require_access()

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        for artifact in artifacts:
            storage = self._storage(artifact.recorded_wheel.values())
            if put(storage, artifact.name, artifact):
                sent(artifact)
