"""Runs steps on one Dask worker."""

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
from gpuwheel.compiler.scheduler.scheduler import ComputeNode
from gpuwheel.core.host import Result

_T = TypeVar("_T")

_CHUNK_SIZE = 8 << 20  # Each chunk of a file passes through the Dask scheduler's memory.


class WorkerFailed(Exception):
    """The worker gave no answer, or could not even start the step."""


class Worker(ComputeNode):
    """A Dask worker, as a machine on which the Scheduler can place steps."""

    def __init__(self, connection: DaskConnection, info: WorkerInfo, machine_memory: int) -> None:
        memory = info.declared_memory or info.memory_limit or machine_memory
        super().__init__(info.threads, memory)
        self.info = info
        self._connection = connection
        self._gone: Future[Any] = Future()
        self._sending = threading.Lock()
        self._installed_tools: set[str] = set()

    @property
    def is_gone(self) -> bool:
        return self._gone.done()

    def give_up(self) -> None:
        """Make every wait for this worker raise WorkerFailed. Dask would wait for its return."""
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
        """Run `tool`, and return its result and the files that it wrote."""
        with self._sending:
            if tool.name not in self._installed_tools:
                self._send(tool)
                self._installed_tools.add(tool.name)
        # The files are compressed with zlib, because a worker may lack zstd.
        packed = {name: zlib.compress(blob.read(), 1) for name, blob in inputs.items()}
        argv = (tool.loader, tool.program, *arguments)
        step = (self.info.home, tool.name, argv, env, packed, outputs, self.memory)
        task = self._connection.submit(self.info, memory, agent.run, *step)
        result_fields, files = self._wait_for(task)
        written = {name: zlib.decompress(files[name]) for name in outputs if name in files}
        return Result(*result_fields), written

    def _send(self, tool: ToolBundle) -> None:
        if self._call(agent.has_tool, tool.name):
            return
        upload = f"partial-{uuid.uuid4().hex}"
        for name, path in tool.files.items():
            with path.open("rb") as file:
                for chunk in iter(partial(file.read, _CHUNK_SIZE), b""):
                    self._call(agent.receive, upload, name, chunk)
        self._call(agent.install, upload, tool.name, tool.digests)

    def _call(self, function: Callable[..., _T], *arguments: object) -> _T:
        answer = self._connection.call(self.info, function, self.info.home, *arguments)
        return self._wait_for(answer)

    def _wait_for(self, future: Future[_T]) -> _T:
        wait([future, self._gone], return_when=FIRST_COMPLETED)
        future.cancel()
        try:
            return future.result()
        except Exception as error:  # Dask and the worker's Python can raise anything.
            raise WorkerFailed(str(error) or type(error).__name__) from None
