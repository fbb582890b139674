"""What each step took, and what went into it, the last time that it ran on this machine."""

import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from gpuwheel.compiler.cache.store import CacheEntry, Store
from gpuwheel.compiler.scheduler.scheduler import Cost
from gpuwheel.core.files import digest_of

_LIGHT = {"preprocess": Cost(1 << 28, 2), "fatbinary": Cost(1 << 28, 1), "link": Cost(1 << 30, 3)}
_UNKNOWN = Cost(3 << 30, 30)  # cicc on a file with torch's headers
_MARGIN = 1.05
_SIMILAR_SIZE = 0.7


@dataclass(frozen=True)
class StepIdentity:
    """What a command does, in terms that outlast a change to its inputs."""

    project: str
    source: str
    tool: str
    arch: str = ""

    @property
    def name(self) -> str:
        return f"{self.tool} {self.arch}".strip()


@dataclass(frozen=True)
class PastRun:
    memory: int
    seconds: float
    inputs: Mapping[str, str] = field(
        default_factory=dict
    )  # a digest for each, by its name in plain words


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._this_run: dict[str, list[tuple[int, PastRun]]] = defaultdict(list)

    def last(self, work: StepIdentity) -> PastRun | None:
        entry = self._store.get_local(digest_of("history", asdict(work)))
        return PastRun(**json.loads(entry.messages)) if entry else None

    def note(self, work: StepIdentity, size: int, record: PastRun) -> None:
        with self._lock:
            self._this_run[work.tool].append((size, record))
        for name in {work, replace(work, arch="")}:
            self._store.put_local(
                digest_of("history", asdict(name)), CacheEntry(messages=json.dumps(asdict(record)))
            )

    def estimate(self, work: StepIdentity, size: int) -> Cost:
        """Its own last cost, or another architecture's, or the worst of this tool on an input as large."""
        if record := self.last(work) or self.last(replace(work, arch="")):
            return Cost(int(record.memory * _MARGIN), record.seconds)
        with self._lock:
            similar = [
                record
                for other, record in self._this_run[work.tool]
                if other >= size * _SIMILAR_SIZE
            ]
        if work.tool in _LIGHT or not (size and similar):
            return _LIGHT.get(work.tool, _UNKNOWN)
        return Cost(int(max(r.memory for r in similar) * _MARGIN), max(r.seconds for r in similar))
