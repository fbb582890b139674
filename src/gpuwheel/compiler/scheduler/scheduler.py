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
    running: list["Ticket"] = field(default_factory=list)  # oldest first

    @property
    def spare_memory(self) -> int:
        return self.memory - sum(max(ticket.cost.memory, ticket.used) for ticket in self.running)


@dataclass(eq=False)
class Ticket:
    cost: Cost
    number: int
    portable: bool  # a worker could run it
    machine: Machine | None = None  # None while it waits
    used: int = 0
    evicted: bool = False


class Admission:
    """Longest first. A step that is larger than all the memory still runs, but alone, on the largest machine.

    This machine's steps and the workers' wait in one queue, so none waits for a place while another is free.
    """

    def __init__(self, jobs: int, memory: int) -> None:
        self.here = Machine(jobs, memory)
        self._workers: Sequence[Machine] = ()
        self._largest_worker = 0
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._waiting: list[Ticket] = []

    def set_workers(self, workers: Sequence[Machine]) -> None:
        with self._changed:
            self._workers = workers
            self._largest_worker = max((worker.memory for worker in workers), default=0)
            self._start_more()

    def most_memory(self, *, portable: bool) -> int:
        return max(self.here.memory, self._largest_worker if portable else 0)

    @contextmanager
    def admit(self, cost: Cost, *, portable: bool = False) -> Iterator[Ticket]:
        with self._changed:
            ticket = Ticket(cost, next(self._numbers), portable)
            self._waiting.append(ticket)
            self._start_more()
            while (machine := ticket.machine) is None:
                self._changed.wait()
        try:
            yield ticket
        finally:
            with self._changed:
                machine.running.remove(ticket)
                self._start_more()

    def report(self, ticket: Ticket, used: int) -> bool:
        """Note what a step on this machine uses now. False: it must stop, to keep the older ones within the limit."""
        with self._changed:
            ticket.used = used
            staying = [other for other in self.here.running if not other.evicted]
            while len(staying) > 1 and sum(other.used for other in staying) > self.here.memory:
                staying.pop().evicted = True
            return not ticket.evicted

    def _need(self, ticket: Ticket) -> int:
        return min(ticket.cost.memory, self.most_memory(portable=ticket.portable))

    def _can_leave(self, ticket: Ticket) -> bool:
        return ticket.portable and bool(self._workers) and self._need(ticket) <= self._largest_worker

    def _places(self, ticket: Ticket, free: Sequence[Machine]) -> list[Machine]:
        """Best first. Only this machine can make the workers' input, so one of its cores is kept for that."""
        here = [self.here] if self.here in free else []
        if not self._can_leave(ticket):
            return here
        if sum(map(self._can_leave, self.here.running)) >= self.here.jobs - 1:
            here = []
        workers = sorted((m for m in free if m is not self.here), key=lambda m: len(m.running) / m.jobs)
        return [machine for machine in (*workers, *here) if machine.memory >= self._need(ticket)]

    def _start_more(self) -> None:
        free = [machine for machine in (self.here, *self._workers) if len(machine.running) < machine.jobs]
        kept: set[Machine] = set()  # for a large step, so that it is not starved
        for ticket in sorted(self._waiting, key=lambda t: (self._can_leave(t), -t.cost.seconds, t.number)):
            if not free:
                break
            places = [m for m in self._places(ticket, free) if m not in kept or ticket.cost.seconds < _BRIEF_SECONDS]
            if machine := next((m for m in places if not m.running or m.spare_memory >= ticket.cost.memory), None):
                self._waiting.remove(ticket)
                machine.running.append(ticket)
                ticket.machine = machine
                if len(machine.running) >= machine.jobs:
                    free.remove(machine)
            elif places:
                kept.add(max(places, key=lambda m: m.spare_memory))
        self._changed.notify_all()
