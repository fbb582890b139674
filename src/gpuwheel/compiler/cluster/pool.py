"""Keeps track of a cluster's workers, as they come and go."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpuwheel.compiler.cluster import agent
from gpuwheel.compiler.cluster.connection import DaskConnection, WorkerInfo
from gpuwheel.compiler.cluster.tool import DEVICE_TOOLS, ToolBundle, bundle_tool
from gpuwheel.compiler.cluster.worker import Worker
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.files import digest_of
from gpuwheel.core.host import Host
from gpuwheel.core.units import count

_POLL_SECONDS = 1
_FIRST_ANSWER_SECONDS = 10
_GIB = 1 << 30


class Cluster:
    """The workers of a Dask cluster that can take steps."""

    def __init__(self, connection: DaskConnection, host: Host, emit: Emit) -> None:
        self._connection = connection
        self._host = host
        self._emit = emit
        self._lock = threading.RLock()
        self._bundling = threading.Lock()
        self._closed = threading.Event()
        self._listed: set[WorkerInfo] = set()  # The scheduler lists these, usable or not.
        self._workers: dict[WorkerInfo, Worker] = {}
        self._on_change: Callable[[Sequence[Worker]], None] = lambda _: None
        self._tools: dict[str, ToolBundle | None] = {}
        self._warnings: set[str] = set()
        self._step_counts: Counter[Worker | None] = Counter()  # None stands for this machine.
        self.threads = 0  # The workers had so many threads when the cluster was opened.

    def open(self) -> None:
        """Find the first workers, report them, and keep watching for changes."""
        checks = self._refresh()
        for checked in checks:
            checked.wait(_FIRST_ANSWER_SECONDS / len(checks))
        with self._lock:
            workers = list(self._workers.values())
        self.threads = sum(worker.jobs for worker in workers)
        if workers:
            number = count(len(workers), "worker")
            memory = _in_gib(sum(worker.memory for worker in workers))
            self._emit(Notice(f"cluster: {number}, {self.threads} threads, {memory}"))
        else:
            text = "the cluster has no worker that can take steps; they run here until one joins"
            self._warn(text)
        threading.Thread(target=self._watch_workers, daemon=True).start()

    def close(self) -> None:
        """Stop using the workers, and report how many steps they ran."""
        with self._lock:
            self._closed.set()
            self._keep_only(set())
            total = self._step_counts.total()
            if total:
                remote = total - self._step_counts[None]
                workers = count(len(self._step_counts.keys() - {None}), "worker")
                self._emit(Notice(f"cluster: {remote} of {total} device steps ran on {workers}"))

    def subscribe(self, on_change: Callable[[Sequence[Worker]], None]) -> None:
        """Give `on_change` the usable workers, now and whenever they change."""
        with self._lock:
            self._on_change = on_change
            self._publish_workers()

    def tool_for(self, command: str, env: Mapping[str, str]) -> ToolBundle | None:
        """Return the files that a worker needs to run `command`, or None if it must run here."""
        if Path(command).name not in DEVICE_TOOLS:
            return None
        key = digest_of(command, env)
        with self._bundling:
            if key not in self._tools:
                self._tools[key] = bundle_tool(self._host, command, env)
        if self._tools[key] is None:
            reason = "it is not a plain program whose libraries can be sent along"
            self._warn(f"{command} runs only here: {reason}")
        return self._tools[key]

    def count_step(self, worker: Worker | None, memory: int) -> None:
        """Record where a device step ran, and warn if `memory` was too much for every worker."""
        with self._lock:
            self._step_counts[worker] += 1
            largest = max((other.memory for other in self._workers.values()), default=memory)
            if not worker and memory > largest:
                size = _in_gib(largest)
                self._warn(f"steps that may need more than the largest worker's {size} run here")

    def dismiss(self, worker: Worker, reason: str) -> None:
        """Give `worker` no more steps."""
        with self._lock:
            if self._workers.pop(worker.info, None):
                self._publish_workers()
                worker.give_up()
                self._warn(f"worker {worker.info.address} gets no more steps: {reason}")

    def _publish_workers(self) -> None:
        self._on_change(list(self._workers.values()))

    def _watch_workers(self) -> None:
        try:
            while not self._closed.wait(_POLL_SECONDS):
                self._refresh()
        except Exception as error:
            problem = f"lost the scheduler at {self._connection.address} ({_reason(error)})"
            self._warn(f"{problem}; going on without the cluster")
            self._keep_only(set())
            self._connection.close()

    def _refresh(self) -> list[threading.Event]:
        """Drop the workers that have left, and start to check those that have joined.

        Return an event for each new worker, which is set once it is known whether it can be used.
        """
        listed = set(self._connection.workers())
        with self._lock:
            for lost in self._workers.keys() - listed:
                self._warn(f"lost worker {lost.address}; its running steps start again elsewhere")
            checks = {new: threading.Event() for new in listed - self._listed}
            self._keep_only(listed)
        for new, checked in checks.items():
            answer = self._connection.call(new, agent.describe)
            answer.add_done_callback(partial(self._add_if_usable, new, checked))
        return list(checks.values())

    def _keep_only(self, listed: set[WorkerInfo]) -> None:
        with self._lock:
            self._listed = listed
            gone = [self._workers.pop(lost) for lost in self._workers.keys() - listed]
            if gone:
                self._publish_workers()
            for worker in gone:
                worker.give_up()

    def _add_if_usable(
        self, info: WorkerInfo, checked: threading.Event, answer: Future[tuple[str, int]]
    ) -> None:
        """Start to use a new worker, if its `answer` shows that it has this machine's platform."""
        try:
            platform, memory = answer.result()
        except Exception as error:
            self._warn(f"worker {info.address} gets no steps: {_reason(error)}")
        else:
            ours, _ = agent.describe()
            with self._lock:
                if platform != ours:
                    self._warn(f"workers on {platform} get no steps: the compilers are for {ours}")
                elif info in self._listed and not self._closed.is_set():
                    self._workers[info] = Worker(self._connection, info, memory)
                    self._publish_workers()
        checked.set()

    def _warn(self, text: str) -> None:
        with self._lock:
            if text not in self._warnings and not self._closed.is_set():
                self._warnings.add(text)
                self._emit(Notice(text, warning=True))


@contextmanager
def open_cluster(address: str, host: Host, emit: Emit) -> Iterator[Cluster | None]:
    """Yield the cluster at `address`.

    If it cannot be reached, warn and yield None, because a build is only slower without it.
    """
    connection = DaskConnection(address)
    cluster = Cluster(connection, host, emit)
    try:
        try:
            connection.connect()
            cluster.open()
            reached = True
        except UsageError:
            raise
        except Exception as error:
            # Any exception is possible if another kind of server answers, or another Dask release.
            problem = f"cannot reach a Dask scheduler at {address} ({_reason(error)})"
            emit(Notice(f"{problem}; going on without the cluster", warning=True))
            reached = False
        yield cluster if reached else None
    finally:
        cluster.close()
        connection.close()


def _in_gib(size: int) -> str:
    return f"{size / _GIB:.1f} GiB"


def _reason(error: Exception) -> str:
    """Return the first line of the error's message, or its type if it has no message."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line or type(error).__name__
