"""Remembers the cost and the inputs of each step's last run on this machine."""

import json
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from gpuwheel.compiler.cache.store import CacheEntry, Store
from gpuwheel.compiler.scheduler.scheduler import Cost
from gpuwheel.core.files import digest_of

_LIGHT_TOOLS = {
    "preprocess": Cost(256 << 20, 2),
    "fatbinary": Cost(256 << 20, 1),
    "link": Cost(1 << 30, 3),
}
_DEFAULT_COST = Cost(3 << 30, 30)  # cicc takes this for a file with torch's headers.
_MEMORY_MARGIN = 1.05
_SIMILAR_SIZE = 0.7  # An input counts as similar if it has at least this share of the size.


@dataclass(frozen=True)
class StepIdentity:
    """Which step this is. Unlike its key, this stays the same when the step's inputs change."""

    project: str
    source: str
    tool: str
    arch: str = ""

    @property
    def name(self) -> str:
        """Return the name that users see, such as "ptxas sm_90"."""
        return f"{self.tool} {self.arch}".strip()


@dataclass(frozen=True)
class PastRun:
    """The peak memory, the CPU seconds and the parts of the key of one run of a step."""

    memory: int
    seconds: float
    inputs: Mapping[str, str] = field(default_factory=dict)


class History:
    """The last run of each step, which is kept in the local store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        # For each tool, this lists its runs in this process, with the size of their inputs.
        self._this_run: dict[str, list[tuple[int, PastRun]]] = defaultdict(list)

    def last(self, identity: StepIdentity) -> PastRun | None:
        """Return the step's last successful run, if it has had one."""
        entry = self._store.get_local(_key(identity))
        if entry is None:
            return None
        return PastRun(**json.loads(entry.messages))

    def note(self, identity: StepIdentity, size: int, run: PastRun) -> None:
        """Record a run whose inputs had `size` bytes, also for the step's other architectures."""
        with self._lock:
            self._this_run[identity.tool].append((size, run))
        entry = CacheEntry(messages=json.dumps(asdict(run)))
        for each in {identity, _for_any_arch(identity)}:
            self._store.put_local(_key(each), entry)

    def estimate(self, identity: StepIdentity, size: int) -> Cost:
        """Estimate what a step will cost, given that its inputs have `size` bytes.

        The best guide is its own last run, and then that for another architecture. Without either,
        it is the worst run of the same tool on an input about as large.
        """
        last = self.last(identity) or self.last(_for_any_arch(identity))
        if last:
            return Cost(int(last.memory * _MEMORY_MARGIN), last.seconds)
        if identity.tool in _LIGHT_TOOLS:
            return _LIGHT_TOOLS[identity.tool]
        with self._lock:
            runs = list(self._this_run[identity.tool])
        similar = [run for other_size, run in runs if other_size >= size * _SIMILAR_SIZE]
        if not size or not similar:
            return _DEFAULT_COST
        memory = max(run.memory for run in similar)
        seconds = max(run.seconds for run in similar)
        return Cost(int(memory * _MEMORY_MARGIN), seconds)


def _key(identity: StepIdentity) -> str:
    return digest_of("history", asdict(identity))


def _for_any_arch(identity: StepIdentity) -> StepIdentity:
    return replace(identity, arch="")
