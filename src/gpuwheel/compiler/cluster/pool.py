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
_GREETING_SECONDS = 10
_GIB = 1 << 30


class Cluster:
    def __init__(self, link: DaskConnection, host: Host, emit: Emit) -> None:
        self._link, self._host, self._emit = link, host, emit
        self._lock, self._finding = threading.RLock(), threading.Lock()
        self._closed = threading.Event()
        self._listed: set[WorkerInfo] = set()
        self._workers: dict[WorkerInfo, Worker] = {}
        self._on_change: Callable[[Sequence[Worker]], None] = lambda _: None
        self._tools: dict[str, ToolBundle | None] = {}
        self._said: set[str] = set()
        self._ran: Counter[Worker | None] = Counter()
        self.threads = 0  # at the start

    def open(self) -> None:
        greetings = self._refresh()
        for greeted in greetings:
            greeted.wait(_GREETING_SECONDS / len(greetings))
        with self._lock:
            workers = list(self._workers.values())
        self.threads, memory = sum(w.jobs for w in workers), sum(w.memory for w in workers)
        if workers:
            self._emit(
                Notice(
                    f"cluster: {count(len(workers), 'worker')}, {self.threads} threads, {memory / _GIB:.1f} GiB"
                )
            )
        else:
            self._warn(
                "the cluster has no worker that can take steps; they run here until one joins"
            )
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._keep_only(set())
            if total := self._ran.total():
                used = count(len(self._ran.keys() - {None}), "worker")
                self._emit(
                    Notice(
                        f"cluster: {total - self._ran[None]} of {total} device steps ran on {used}"
                    )
                )

    def tell(self, on_change: Callable[[Sequence[Worker]], None]) -> None:
        """Give `on_change` the usable workers, now and whenever they change."""
        with self._lock:
            self._on_change = on_change
            on_change(list(self._workers.values()))

    def tool_for(self, command: str, env: Mapping[str, str]) -> ToolBundle | None:
        """None for a step that stays on this machine."""
        if Path(command).name not in DEVICE_TOOLS:
            return None
        with self._finding:
            if (key := digest_of(command, env)) not in self._tools:
                self._tools[key] = bundle_tool(self._host, command, env)
        if self._tools[key] is None:
            self._warn(
                f"{command} runs only here: it is not a plain program whose libraries can be sent along"
            )
        return self._tools[key]

    def count(self, worker: Worker | None, memory: int) -> None:
        """Note where a device step has run, and how much memory was set aside for it."""
        with self._lock:
            self._ran[worker] += 1
            largest = max((other.memory for other in self._workers.values()), default=memory)
            if not worker and memory > largest:
                self._warn(
                    f"steps that may need more than the largest worker's {largest / _GIB:.1f} GiB run here"
                )

    def dismiss(self, worker: Worker, reason: str) -> None:
        with self._lock:
            if self._workers.pop(worker.listed, None):
                self._on_change(list(self._workers.values()))
                worker.give_up()
                self._warn(f"worker {worker.listed.address} gets no more steps: {reason}")

    def _follow(self) -> None:
        try:
            while not self._closed.wait(_POLL_SECONDS):
                self._refresh()
        except Exception as error:
            self._warn(
                f"lost the scheduler at {self._link.address} ({_reason(error)}); going on without the cluster"
            )
            self._keep_only(set())
            self._link.close()

    def _refresh(self) -> list[threading.Event]:
        """An event for each new worker, which is set once it is known whether that one can be used."""
        listed = set(self._link.workers())
        with self._lock:
            for lost in self._workers.keys() - listed:
                self._warn(f"lost worker {lost.address}; its running steps start again elsewhere")
            greetings = {new: threading.Event() for new in listed - self._listed}
            self._keep_only(listed)
        for new, greeted in greetings.items():
            self._link.call(new, agent.describe).add_done_callback(
                partial(self._greet, new, greeted)
            )
        return list(greetings.values())

    def _keep_only(self, listed: set[WorkerInfo]) -> None:
        with self._lock:
            self._listed = listed
            if gone := [self._workers.pop(lost) for lost in self._workers.keys() - listed]:
                self._on_change(list(self._workers.values()))
            for worker in gone:
                worker.give_up()

    def _greet(
        self, listed: WorkerInfo, greeted: threading.Event, answer: Future[tuple[str, int]]
    ) -> None:
        try:
            platform, memory = answer.result()
        except Exception as error:
            self._warn(f"worker {listed.address} gets no steps: {_reason(error)}")
        else:
            with self._lock:
                if platform != (ours := agent.describe()[0]):
                    self._warn(f"workers on {platform} get no steps: the compilers are for {ours}")
                elif listed in self._listed and not self._closed.is_set():
                    self._workers[listed] = Worker(self._link, listed, memory)
                    self._on_change(list(self._workers.values()))
        greeted.set()

    def _warn(self, text: str) -> None:
        with self._lock:
            if text not in self._said and not self._closed.is_set():
                self._said.add(text)
                self._emit(Notice(text, warning=True))


@contextmanager
def open_cluster(address: str, host: Host, emit: Emit) -> Iterator[Cluster | None]:
    """None, after a warning, if it cannot be reached: a build is only slower without it."""
    link = DaskConnection(address)
    cluster = Cluster(link, host, emit)
    try:
        try:
            link.connect()
            cluster.open()
            reached = True
        except UsageError:
            raise
        except (
            Exception
        ) as error:  # any, if another kind of server answers, or another release of Dask
            text = f"cannot reach a Dask scheduler at {address} ({_reason(error)}); going on without the cluster"
            emit(Notice(text, warning=True))
            reached = False
        yield cluster if reached else None
    finally:
        cluster.close()
        link.close()


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
