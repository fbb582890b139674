"""The connection to a Dask scheduler. No other module on the client's side uses Dask."""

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
_ANSWER_SECONDS = 60
_CLOSE_SECONDS = 3
# A worker evaluates this expression to call a function of the agent. A pickled function would tie
# the workers to this Python's bytecode. The agent's first copy is kept, so that all the steps on a
# worker share its variables.
_LOAD_AND_CALL = """(
    exec(source, scope := {}),
    vars(__import__("distributed")).setdefault(version, scope)[function](*arguments),
)[1]"""


@dataclass(frozen=True)
class WorkerInfo:
    """A worker as the scheduler lists it. After a restart, it has another `home`."""

    address: str
    home: str
    threads: int
    declared_memory: int
    memory_limit: int


class DaskConnection:
    """A Dask client.

    Dask runs in a thread of its own, so that any wait for it can be ended by cancelling a Future.
    """

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match or not 1 <= int(match["port"]) <= 65535:
            raise UsageError(f"--cluster takes tcp://HOST:PORT or tls://HOST:PORT, not {address}")
        try:
            import distributed
        except ImportError:
            fix = "Install gpuwheel with its `cluster` extra."
            raise UsageError("--cluster needs Dask", fix) from None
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
        """Connect to the scheduler. If it cannot be reached, Dask's own exception is raised."""
        from dask import config
        from dask.utils import parse_timedelta

        async def connect() -> None:
            self._check_security()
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

    def _check_security(self) -> None:
        """Raise UsageError if Dask's TLS settings do not suit the address."""
        try:
            security = self._dask.Security()
            security.get_connection_args("client")
            if self.address.startswith("tls:") and not security.tls_ca_file:
                raise ValueError("there are no certificates")
            if security.require_encryption and self.address.startswith("tcp:"):
                raise ValueError("it demands a tls:// address")
        except (OSError, ValueError) as error:
            message = f"Dask's configuration does not suit {self.address}: {error}"
            fix = "See `distributed.comm.tls` and `distributed.comm.require-encryption` there."
            raise UsageError(message, fix) from None

    def workers(self) -> list[WorkerInfo]:
        """Return the scheduler's workers. Raise OSError if the scheduler is lost."""

        async def ask() -> Any:
            if self._client.status != "running":
                raise OSError("the connection was closed")
            # Newer releases list only a few workers by default. Older ones refuse this argument.
            options = {}
            if "n_workers" in signature(self._client.scheduler_info).parameters:
                options["n_workers"] = -1
            answer = self._client.scheduler.identity(**options)
            return await asyncio.wait_for(answer, _ANSWER_SECONDS)

        workers = []
        for address, worker in self._start(ask()).result()["workers"].items():
            info = WorkerInfo(
                address=address,
                home=worker["local_directory"],
                threads=worker["nthreads"],
                declared_memory=int(worker["resources"].get(RESOURCE, 0)),
                memory_limit=int(worker["memory_limit"] or 0),
            )
            workers.append(info)
        return workers

    def call(
        self, worker: WorkerInfo, function: Callable[..., _T], *arguments: object
    ) -> Future[_T]:
        """Run a brief function of the agent at once, however busy the worker is."""

        async def call() -> Any:
            answer = self._client.run(_remote_call(function, arguments), workers=[worker.address])
            return (await asyncio.wait_for(answer, _ANSWER_SECONDS))[worker.address]

        return self._start(call())

    def submit(
        self, worker: WorkerInfo, memory: int, function: Callable[..., _T], *arguments: object
    ) -> Future[_T]:
        """Run a function of the agent as a task, which reserves a thread and `memory`."""
        resources = None
        if worker.declared_memory:
            resources = {RESOURCE: min(memory, worker.declared_memory)}

        async def submit() -> Any:
            task = self._client.submit(
                _remote_call(function, arguments),
                key=f"gpuwheel-{uuid.uuid4().hex}",
                workers=[worker.address],
                resources=resources,
            )
            try:
                return await task
            finally:
                task.release()

        return self._start(submit())

    def close(self) -> None:
        """Disconnect, which makes the scheduler cancel this client's tasks."""

        async def close() -> None:
            if self._client:
                await self._client.close()

        with suppress(Exception):
            self._start(close()).result(_CLOSE_SECONDS)

    def _start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _remote_call(function: Callable[..., _T], arguments: tuple[object, ...]) -> Callable[[], _T]:
    """Return a callable that runs the agent's `function` on a worker without gpuwheel."""
    source, version = _agent_source_and_version()
    variables = {
        "source": source,
        "version": version,
        "function": function.__name__,
        "arguments": arguments,
    }
    return partial(eval, _LOAD_AND_CALL, variables)


@cache
def _agent_source_and_version() -> tuple[str, str]:
    source = Path(agent.__file__).read_text(encoding="utf-8")
    return source, f"_gpuwheel_{hashlib.sha256(source.encode()).hexdigest()}"
