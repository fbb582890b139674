"""Puts each package's name on its events, since the cells of all packages have the same ids."""

import threading
from dataclasses import replace
from functools import partial

from gpuwheel.core.events import (
    BuildEnded,
    BuildProgress,
    BuildStarted,
    CellProgress,
    Emit,
    Event,
    Failure,
    Notice,
)


def cell_name(package: str, cell_id: str) -> str:
    """Return the name of a cell in a fleet, which --only also takes."""
    return f"{package}/{cell_id}"


class FleetEvents:
    """Gives each package an `Emit` of its own, and joins their events into one stream."""

    def __init__(self, emit: Emit) -> None:
        self.emit = emit
        self._lock = threading.Lock()
        self._running: dict[object, list[CellProgress]] = {}

    def of(self, package: str) -> Emit:
        """Return a new `Emit` for a package."""
        return partial(self._pass_on, package, object())

    def _pass_on(self, package: str, sender: object, event: Event) -> None:
        if isinstance(event, BuildProgress):
            event = self._joined(package, sender, event)
        elif isinstance(event, Failure):
            event = replace(event, message=f"{package}: {event.message}")
        elif isinstance(event, Notice) and not event.cell:
            event = replace(event, cell=package)
        elif not isinstance(event, BuildStarted | BuildEnded):
            event = replace(event, cell=cell_name(package, str(event.cell)))
        self.emit(event)

    def _joined(self, package: str, sender: object, progress: BuildProgress) -> BuildProgress:
        """Return the running cells of all packages. No package knows how long the others take."""
        own = [replace(cell, cell=cell_name(package, cell.cell)) for cell in progress.cells]
        cells: list[CellProgress] = []
        with self._lock:
            self._running[sender] = own
            for running in self._running.values():
                cells += running
        return BuildProgress(tuple(cells), None)
