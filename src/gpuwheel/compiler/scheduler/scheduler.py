"""Decides which steps may run now, and where, by cores and by memory."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

_BRIEF_SECONDS = 5


@dataclass(frozen=True)
class Cost:
    memory: int
    seconds: float


@dataclass(eq=False)
class Machine:
    jobs: int
    memory: int
    running: list["Slot"] = field(default_factory=list)  # oldest first

    @property
    def spare_memory(self) -> int:
        return self.memory - sum(max(slot.cost.memory, slot.used) for slot in self.running)


@dataclass(eq=False)
class Slot:
    cost: Cost
    number: int
    portable: bool  # a worker could run it
    machine: Machine | None = None  # None while it waits
    used: int = 0
    evicted: bool = False


class Scheduler:
    """Longest first. A step that is larger than all the memory still runs, but alone, on the largest machine.

    This machine's steps and the workers' wait in one queue, so none waits for a place while another is free.
    """

    def __init__(self, jobs: int, memory: int) -> None:
        self.here = Machine(jobs, memory)
        self._workers: Sequence[Machine] = ()
        self._largest_worker = 0
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._waiting: list[Slot] = []

    def set_workers(self, workers: Sequence[Machine]) -> None:
        with self._changed:
            self._workers = workers
            self._largest_worker = max((worker.memory for worker in workers), default=0)
            self._start_more()

    def most_memory(self, *, portable: bool) -> int:
        return max(self.here.memory, self._largest_worker if portable else 0)

    @contextmanager
    def admit(self, cost: Cost, *, portable: bool = False) -> Iterator[Slot]:
        with self._changed:
            slot = Slot(cost, next(self._numbers), portable)
            self._waiting.append(slot)
            self._start_more()
            while (machine := slot.machine) is None:
                self._changed.wait()
        try:
            yield slot
        finally:
            with self._changed:
                machine.running.remove(slot)
                self._start_more()

    def report(self, slot: Slot, used: int) -> bool:
        """Note what a step on this machine uses now. False: it must stop, to keep the older ones within the limit."""
        with self._changed:
            slot.used = used
            staying = [other for other in self.here.running if not other.evicted]
            while len(staying) > 1 and sum(other.used for other in staying) > self.here.memory:
                staying.pop().evicted = True
            return not slot.evicted

    def _need(self, slot: Slot) -> int:
        return min(slot.cost.memory, self.most_memory(portable=slot.portable))

    def _can_leave(self, slot: Slot) -> bool:
        return slot.portable and bool(self._workers) and self._need(slot) <= self._largest_worker

    def _places(self, slot: Slot, free: Sequence[Machine]) -> list[Machine]:
        """Best first. Only this machine can make the workers' input, so one of its cores is kept for that."""
        here = [self.here] if self.here in free else []
        if not self._can_leave(slot):
            return here
        if sum(map(self._can_leave, self.here.running)) >= self.here.jobs - 1:
            here = []
        workers = sorted(
            (m for m in free if m is not self.here), key=lambda m: len(m.running) / m.jobs
        )
        return [machine for machine in (*workers, *here) if machine.memory >= self._need(slot)]

    def _start_more(self) -> None:
        free = [
            machine
            for machine in (self.here, *self._workers)
            if len(machine.running) < machine.jobs
        ]
        kept: set[Machine] = set()  # for a large step, so that it is not starved
        for slot in sorted(
            self._waiting, key=lambda t: (self._can_leave(t), -t.cost.seconds, t.number)
        ):
            if not free:
                break
            places = [
                m
                for m in self._places(slot, free)
                if m not in kept or slot.cost.seconds < _BRIEF_SECONDS
            ]
            if machine := next(
                (m for m in places if not m.running or m.spare_memory >= slot.cost.memory), None
            ):
                self._waiting.remove(slot)
                machine.running.append(slot)
                slot.machine = machine
                if len(machine.running) >= machine.jobs:
                    free.remove(machine)
            elif places:
                kept.add(max(places, key=lambda m: m.spare_memory))
        self._changed.notify_all()
