"""Decides which steps may run now, by cores and by memory."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_BRIEF_SECONDS = 5


@dataclass(frozen=True)
class Cost:
    memory: int
    seconds: float


@dataclass(eq=False)
class Ticket:
    cost: Cost
    number: int
    used: int = 0
    evicted: bool = False


class Admission:
    """Longest first. A step that is larger than all the memory still runs, but alone."""

    def __init__(self, jobs: int, memory: int) -> None:
        self.jobs, self.memory = jobs, memory
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._waiting: list[Ticket] = []
        self._running: list[Ticket] = []  # oldest first

    @contextmanager
    def admit(self, cost: Cost) -> Iterator[Ticket]:
        with self._changed:
            ticket = Ticket(cost, next(self._numbers))
            self._waiting.append(ticket)
            self._start_more()
            self._changed.wait_for(lambda: ticket in self._running)
        try:
            yield ticket
        finally:
            with self._changed:
                self._running.remove(ticket)
                self._start_more()

    def report(self, ticket: Ticket, used: int) -> bool:
        """Note what a running step uses now. False: it must stop, to keep the older ones within the limit."""
        with self._changed:
            ticket.used = used
            staying = [other for other in self._running if not other.evicted]
            while len(staying) > 1 and sum(other.used for other in staying) > self.memory:
                staying.pop().evicted = True
            return not ticket.evicted

    def _start_more(self) -> None:
        blocked = False
        for ticket in sorted(self._waiting, key=lambda t: (-t.cost.seconds, t.number)):
            if len(self._running) >= self.jobs:
                break
            reserved = sum(max(other.cost.memory, other.used) for other in self._running)
            if self._running and reserved + ticket.cost.memory > self.memory:
                blocked = True
            elif not blocked or ticket.cost.seconds < _BRIEF_SECONDS:  # so that a large step is not starved
                self._waiting.remove(ticket)
                self._running.append(ticket)
        self._changed.notify_all()
