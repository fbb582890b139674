"""Gives a source as a folder, wherever it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.host import cancelling
from gpuwheel.net.network import offline
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.sources.location import Folder, Location


@contextmanager
def fetched(location: Location, emit: Emit, *, is_offline: bool = False) -> Iterator[Path]:
    """Give the source as a folder. A remote one is downloaded, and removed afterwards."""
    if isinstance(location, Folder):
        yield location.path
        return
    import tempfile  # These imports would double the time of a local `plan`.

    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.sources.fetch import fetch

    def warn(text: str) -> None:
        emit(Notice(text, warning=True))

    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-source-") as scratch,
        cancelling(LocalHost()) as host,
    ):
        with offline(is_offline):
            root = fetch(location, Path(scratch).resolve(), Uv(host, tools_dir() / "uv"), warn)
        yield root
