"""The connection to a Dask scheduler. Nothing else on this side knows Dask."""

import asyncio
import hashlib
import logging
import re
import threading
import uuid
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

from gpuwheel.compiler.cluster import agent
from gpuwheel.core.errors import UsageError

_T = TypeVar("_T")

RESOURCE = "MEMORY"
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:.]+\]):(?P<port>\d{1,5})")
_SILENT_SECONDS = 60
_CLOSE_SECONDS = 3
# A pickled function would tie the workers to this Python's bytecode. The steps of a worker share one module.
_LOAD_AND_CALL = """(
    exec(source, scope := {}),
    vars(__import__("distributed")).setdefault(version, scope)[function](*arguments),
)[1]"""


@dataclass(frozen=True)
class WorkerInfo:
    """A worker as the scheduler lists it. One that was restarted at the same address has another `home`."""

    address: str
    home: str
    threads: int
    declared_memory: int
    memory_limit: int


class DaskConnection:
    """Dask runs in a thread of its own, so that whatever waits for it can be called off by cancelling a Future."""

    def __init__(self, address: str) -> None:
        if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match["port"]) < 1 << 16:
            raise UsageError(f"--cluster takes tcp://HOST:PORT or tls://HOST:PORT, not {address}")
        try:
            import distributed
        except ImportError:
            raise UsageError(
                "--cluster needs Dask", "Install gpuwheel with its `cluster` extra."
            ) from None
        # Each failure that matters is reported in gpuwheel's words.
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")
        self.address = address
        self._dask: Any = distributed
        self._client: Any = None
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def connect(self) -> None:
        """Raises whatever Dask does if there is no scheduler to be reached."""
        from dask import config
        from dask.utils import parse_timedelta

        async def connect() -> None:
            try:
                security = self._dask.Security()
                security.get_connection_args("client")
                if self.address.startswith("tls:") and not security.tls_ca_file:
                    raise ValueError("there are no certificates")
                if security.require_encryption and self.address.startswith("tcp:"):
                    raise ValueError("it demands a tls:// address")
            except (OSError, ValueError) as error:
                fix = "See `distributed.comm.tls` and `distributed.comm.require-encryption` there."
                raise UsageError(
                    f"Dask's configuration does not suit {self.address}: {error}", fix
                ) from None
            self._client = self._dask.Client(
                self.address,
                asynchronous=True,
                set_as_default=False,
                direct_to_workers=False,
                name="gpuwheel",
            )
            # Dask's own limit leaves out the handshake, which another kind of server never answers.
            limit = parse_timedelta(config.get("distributed.comm.timeouts.connect"))
            await asyncio.wait_for(self._client, limit + _CLOSE_SECONDS)

        self._start(connect()).result()

    def workers(self) -> list[WorkerInfo]:
        """Raises OSError once the scheduler is lost."""

        async def ask() -> Any:
            if self._client.status != "running":
                raise OSError("the connection was closed")
            # Newer releases list only a few workers by default, and older ones refuse this argument.
            every = (
                {"n_workers": -1}
                if "n_workers" in signature(self._client.scheduler_info).parameters
                else {}
            )
            return await asyncio.wait_for(self._client.scheduler.identity(**every), _SILENT_SECONDS)

        return [
            WorkerInfo(
                address,
                worker["local_directory"],
                worker["nthreads"],
                int(worker["resources"].get(RESOURCE, 0)),
                int(worker["memory_limit"] or 0),
            )
            for address, worker in self._start(ask()).result()["workers"].items()
        ]

    def call(
        self, worker: WorkerInfo, function: Callable[..., _T], *arguments: object
    ) -> Future[_T]:
        """Run a brief function of the agent at once, however busy the worker is."""

        async def call() -> Any:
            answer = self._client.run(_packed(function, arguments), workers=[worker.address])
            return (await asyncio.wait_for(answer, _SILENT_SECONDS))[worker.address]

        return self._start(call())

    def submit(
        self, worker: WorkerInfo, memory: int, function: Callable[..., _T], *arguments: object
    ) -> Future[_T]:
        """Run a function of the agent as a task, which keeps a thread and `memory` from the cluster's other users."""

        async def submit() -> Any:
            task = self._client.submit(
                _packed(function, arguments),
                key=f"gpuwheel-{uuid.uuid4().hex}",
                workers=[worker.address],
                resources={RESOURCE: min(memory, worker.declared_memory)}
                if worker.declared_memory
                else None,
            )
            try:
                return await task
            finally:
                task.release()

        return self._start(submit())

    def close(self) -> None:
        """The scheduler then cancels this client's tasks."""

        async def close() -> None:
            if self._client:
                await self._client.close()

        with suppress(Exception):
            self._start(close()).result(_CLOSE_SECONDS)

    def _start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _packed(function: Callable[..., _T], arguments: tuple[object, ...]) -> Callable[[], _T]:
    return partial(
        eval, _LOAD_AND_CALL, {**_agent(), "function": function.__name__, "arguments": arguments}
    )


@cache
def _agent() -> dict[str, str]:
    source = Path(agent.__file__).read_text(encoding="utf-8")
    return {"source": source, "version": f"_gpuwheel_{hashlib.sha256(source.encode()).hexdigest()}"}
