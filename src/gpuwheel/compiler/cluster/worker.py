"""One Dask worker, as a place where steps run."""

import threading
import uuid
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, TypeVar

from gpuwheel.compiler.cluster import agent
from gpuwheel.compiler.cluster.connection import DaskConnection, WorkerInfo
from gpuwheel.compiler.cluster.tool import ToolBundle
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.scheduler.scheduler import Machine
from gpuwheel.core.host import Result

_T = TypeVar("_T")

_CHUNK = 8 << 20  # each passes through the scheduler's memory


class WorkerFailed(Exception):
    """The worker gave no answer, or could not even start the step."""


class Worker(Machine):
    def __init__(self, link: DaskConnection, listed: WorkerInfo, machine_memory: int) -> None:
        super().__init__(
            listed.threads, listed.declared_memory or listed.memory_limit or machine_memory
        )
        self.listed = listed
        self._link = link
        self._gone: Future[Any] = Future()
        self._sending = threading.Lock()
        self._tools: set[str] = set()

    @property
    def is_gone(self) -> bool:
        return self._gone.done()

    def give_up(self) -> None:
        """Whoever waits for it gets WorkerFailed. Dask would wait for its address to come back."""
        if not self.is_gone:
            self._gone.set_result(None)

    def run(
        self,
        tool: ToolBundle,
        arguments: Sequence[str],
        env: Mapping[str, str],
        inputs: Mapping[str, Blob],
        outputs: Sequence[str],
        memory: int,
    ) -> tuple[Result, dict[str, bytes]]:
        with self._sending:
            if tool.name not in self._tools:
                self._send(tool)
                self._tools.add(tool.name)
        packed = {
            name: zlib.compress(blob.read(), 1) for name, blob in inputs.items()
        }  # a worker may lack zstd
        step = (
            self.listed.home,
            tool.name,
            (tool.loader, tool.program, *arguments),
            env,
            packed,
            outputs,
            self.memory,
        )
        result, files = self._answer(self._link.submit(self.listed, memory, agent.run, *step))
        return Result(*result), {
            name: zlib.decompress(files[name]) for name in outputs if name in files
        }

    def _send(self, tool: ToolBundle) -> None:
        if self._call(agent.has_tool, tool.name):
            return
        artifact = f"partial-{uuid.uuid4().hex}"
        for name, path in tool.files.items():
            with path.open("rb") as file:
                for chunk in iter(partial(file.read, _CHUNK), b""):
                    self._call(agent.receive, artifact, name, chunk)
        self._call(agent.install, artifact, tool.name, tool.digests)

    def _call(self, function: Callable[..., _T], *arguments: object) -> _T:
        return self._answer(self._link.call(self.listed, function, self.listed.home, *arguments))

    def _answer(self, future: Future[_T]) -> _T:
        wait([future, self._gone], return_when=FIRST_COMPLETED)
        future.cancel()
        try:
            return future.result()
        except Exception as error:  # any that Dask or the worker's Python can raise
            raise WorkerFailed(str(error) or type(error).__name__) from None
