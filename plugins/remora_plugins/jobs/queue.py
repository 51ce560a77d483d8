"""The node's queue: who may run now, and who is next."""

import asyncio
import bisect
import itertools
from typing import NamedTuple

from remora.api import Unavailable
from remora.api.provisional import DrainState


class Ticket(NamedTuple):
    """Sorts by priority, highest first, then by arrival."""

    negated_priority: int
    arrival: int


class Queue:
    def __init__(self, max_running: int, max_queued: int, *, draining: bool) -> None:
        self._max_running = max_running
        self._max_queued = max_queued
        self._draining = draining
        self._arrivals = itertools.count()
        self._waiting: list[Ticket] = []
        self._turns: dict[Ticket, asyncio.Event] = {}
        self._running: set[Ticket] = set()
        self.opened = asyncio.Event()
        """Set once the agent's start-up has succeeded. No job may start before that."""

    def state(self) -> DrainState:
        return DrainState(
            draining=self._draining, running=len(self._running), queued=len(self._waiting)
        )

    def set_draining(self, draining: bool) -> None:
        self._draining = draining
        self._admit_soon()

    def check_room(self, unfinished: int) -> None:
        """Raise unless a node that has this many unfinished jobs can take one more."""
        if self._draining:
            raise Unavailable("This node is drained and takes no jobs; see `remora drain --undo`.")
        if self._max_running and unfinished >= self._max_running + self._max_queued:
            raise QueueFull(f"This node's queue is full, at {self._max_queued} waiting jobs.")

    def has_free_place(self) -> bool:
        taken = len(self._running) + len(self._waiting)
        return not self._max_running or taken < self._max_running

    def ticket(self, priority: int) -> Ticket:
        return Ticket(-priority, next(self._arrivals))

    def describe(self, ticket: Ticket) -> str | None:
        """Say where a ticket stands, if it has to wait."""
        if ticket not in self._turns:
            return None
        ahead = bisect.bisect_left(self._waiting, ticket)
        place = f"Queued at position {ahead + 1} of {len(self._waiting)}"
        if self._draining:
            return f"{place}: this node is drained."
        if self._max_running and len(self._running) + ahead >= self._max_running:
            return f"{place}: this node runs at most {self._max_running} at once."
        return None

    def is_running(self, ticket: Ticket) -> bool:
        return ticket in self._running

    def occupy(self, ticket: Ticket) -> None:
        """Count a job that is running already, whatever the limit."""
        self._running.add(ticket)

    async def enter(self, ticket: Ticket) -> None:
        """Wait for a turn. Call `leave` afterwards, also if this is cancelled."""
        if ticket in self._running:
            return
        turn = self._turns[ticket] = asyncio.Event()
        bisect.insort(self._waiting, ticket)
        self._admit_soon()
        await turn.wait()

    def leave(self, ticket: Ticket) -> None:
        self._running.discard(ticket)
        if self._turns.pop(ticket, None):
            del self._waiting[bisect.bisect_left(self._waiting, ticket)]
        self._admit_soon()

    def _admit_soon(self) -> None:
        # Not at once, so that the jobs which a restart brings back are all ranked first.
        asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        while self._waiting and not self._draining:
            if self._max_running and len(self._running) >= self._max_running:
                return
            ticket = self._waiting.pop(0)
            self._running.add(ticket)
            self._turns.pop(ticket).set()


class QueueFull(Unavailable):
    status = 429
    code = "queue_full"
