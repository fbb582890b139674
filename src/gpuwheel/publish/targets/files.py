"""The target for bare wheels, in a folder or bucket whose index someone else keeps."""

from collections.abc import Callable, Iterator, Sequence

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.storage.folder import Storage, put
from gpuwheel.publish.storage.location import storage_opener
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.template import Template


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    assert table.url
    return FilesTarget(table.url, storage_opener(table, context.base))


class FilesTarget:
    def __init__(self, url: Template, open_storage: Callable[[str], Storage]) -> None:
        self.title, self._url, self._open = url.text, url, open_storage
        self._storages: dict[str, Storage] = {}
        self._listings: dict[Storage, Listing] = {}

    def _storage(self, values: Values) -> Storage:
        if (url := self._url.render(values)) not in self._storages:
            self._storages[url] = self._open(url)
        return self._storages[url]

    def place(self, artifact: Artifact) -> str:
        return f"{self._storage(artifact.recorded_wheel.values()).title}/{artifact.name}"

    def listing(self, project: str, cell: Cell, values: Values) -> Listing:
        if (storage := self._storage(values)) not in self._listings:
            self._listings[storage] = Listing(storage.listing())
        return self._listings[storage]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        return self._storage(artifact.recorded_wheel.values()).sha256(artifact.name)

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        yield from ()

    def require_access(self) -> None:
        for storage in self._storages.values():  # those of the parcels that have been placed
            storage.require_access()

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        for artifact in artifacts:
            if put(self._storage(artifact.recorded_wheel.values()), artifact.name, artifact):
                sent(artifact)
