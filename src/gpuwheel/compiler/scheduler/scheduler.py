"""Decides which steps may run now, and where, by cores and by memory."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

# A step shorter than this may run on a machine that is reserved for a larger step.
_BRIEF_SECONDS = 5


@dataclass(frozen=True)
class Cost:
    """The bytes of memory and the CPU seconds that a step is expected to take."""

    memory: int
    seconds: float


@dataclass(eq=False)
class ComputeNode:
    """A place where steps run: this machine, or a worker of a cluster."""

    jobs: int
    memory: int
    running: list["Slot"] = field(default_factory=list)  # The oldest comes first.

    @property
    def spare_memory(self) -> int:
        return self.memory - sum(max(slot.cost.memory, slot.used) for slot in self.running)

    @property
    def has_free_core(self) -> bool:
        return len(self.running) < self.jobs

    @property
    def load(self) -> float:
        """Return the share of the cores that are busy."""
        return len(self.running) / self.jobs


@dataclass(eq=False)
class Slot:
    """A step's place in the queue, and later on a machine."""

    cost: Cost
    number: int  # Slots are numbered in the order of their arrival.
    portable: bool  # A worker could run the step.
    machine: ComputeNode | None = None  # This is None while the step waits.
    used: int = 0  # This is the memory that the step was last seen to use.
    peak_of_all: int = 0  # This is the most that all steps here were seen to use while it ran.
    evicted: bool = False  # The step was told to stop.


class Scheduler:
    """Starts the waiting steps, longest first, as cores and memory become free.

    A step that needs more than all the memory still runs, but alone, on the largest machine. The
    steps for this machine and for the workers share one queue, so that none waits for one machine
    while another is free.
    """

    def __init__(self, jobs: int, memory: int) -> None:
        self.here = ComputeNode(jobs, memory)
        self._workers: Sequence[ComputeNode] = ()
        self._largest_worker = 0
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._waiting: list[Slot] = []

    def set_workers(self, workers: Sequence[ComputeNode]) -> None:
        """Replace the list of workers that can take steps."""
        with self._changed:
            self._workers = workers
            self._largest_worker = max((worker.memory for worker in workers), default=0)
            self._start_more()

    def most_memory(self, *, portable: bool) -> int:
        """Return the memory of the largest machine that could run a step."""
        if portable:
            return max(self.here.memory, self._largest_worker)
        return self.here.memory

    @contextmanager
    def admit(self, cost: Cost, *, portable: bool = False) -> Iterator[Slot]:
        """Wait until a machine has room for a step, and hold that room until the block ends."""
        with self._changed:
            slot = Slot(cost, next(self._numbers), portable)
            self._waiting.append(slot)
            self._start_more()
            while slot.machine is None:
                self._changed.wait()
            machine = slot.machine
        try:
            yield slot
        finally:
            with self._changed:
                machine.running.remove(slot)
                self._start_more()

    def report(self, slot: Slot, used: int) -> bool:
        """Record the memory that a step on this machine uses, and return whether it may go on.

        If the steps together use too much, the newest ones must stop so that the older ones fit.
        """
        with self._changed:
            slot.used = used
            slot.peak_of_all = max(slot.peak_of_all, sum(each.used for each in self.here.running))
            staying = [other for other in self.here.running if not other.evicted]
            while len(staying) > 1 and sum(other.used for other in staying) > self.here.memory:
                staying.pop().evicted = True
            return not slot.evicted

    def _memory_needed(self, slot: Slot) -> int:
        return min(slot.cost.memory, self.most_memory(portable=slot.portable))

    def _fits_a_worker(self, slot: Slot) -> bool:
        if not slot.portable or not self._workers:
            return False
        return self._memory_needed(slot) <= self._largest_worker

    def _priority(self, slot: Slot) -> tuple[bool, float, int]:
        """Sort the steps that only this machine can run first, and then the longest."""
        return self._fits_a_worker(slot), -slot.cost.seconds, slot.number

    def _candidates(self, slot: Slot, free: Sequence[ComputeNode]) -> list[ComputeNode]:
        """Return those of the `free` machines that could run the step, with the best first."""
        if not self._fits_a_worker(slot):
            return [self.here] if self.here in free else []
        workers = [machine for machine in free if machine is not self.here]
        candidates = sorted(workers, key=lambda worker: worker.load)
        # Only this machine can make the workers' input, so one of its cores is kept for that.
        portable_steps_here = sum(map(self._fits_a_worker, self.here.running))
        if self.here in free and portable_steps_here < self.here.jobs - 1:
            candidates.append(self.here)
        return [machine for machine in candidates if machine.memory >= self._memory_needed(slot)]

    def _start_more(self) -> None:
        """Give a machine to each waiting step that can have one. The caller holds the lock."""
        free = [machine for machine in (self.here, *self._workers) if machine.has_free_core]
        # A step that does not fit yet reserves a machine, so that smaller ones cannot starve it.
        reserved: set[ComputeNode] = set()
        for slot in sorted(self._waiting, key=self._priority):
            if not free:
                break
            candidates = self._candidates(slot, free)
            if slot.cost.seconds >= _BRIEF_SECONDS:
                candidates = [machine for machine in candidates if machine not in reserved]
            chosen = _first_with_room(candidates, slot.cost)
            if chosen:
                self._waiting.remove(slot)
                chosen.running.append(slot)
                slot.machine = chosen
                if not chosen.has_free_core:
                    free.remove(chosen)
            elif candidates:
                reserved.add(max(candidates, key=lambda machine: machine.spare_memory))
        self._changed.notify_all()


def _first_with_room(machines: Sequence[ComputeNode], cost: Cost) -> ComputeNode | None:
    """Return the first machine that is idle, or has enough spare memory."""
    for machine in machines:
        if not machine.running or machine.spare_memory >= cost.memory:
            return machine
    return None
