"""Jobs between two agents' queues: on their way out, just arrived, or refused."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from remora.api import Job
from remora.api.provisional import Rank
from remora_plugins.resources.exchange import Exchange
from remora_plugins.resources.lines import Line, Need, Shape, Waiter

SENT = Rank(-(2**40), 0, 0)
"""Stands for the rank of a job that is on its way: nobody else may count on its room."""

_REFUSAL_SECONDS = 15.0
_STILL_LISTED_SECONDS = 5.0


class Transfers:
    def __init__(self, agent_id: str, exchange: Exchange, wake: Callable[[], None]) -> None:
        self._agent_id = agent_id
        self._exchange = exchange
        self._wake = wake
        self.leaving: dict[str, Line] = {}
        self._delivered: dict[str, Line] = {}
        """These still count, until their new agent's figures include them."""
        self._arrived: set[str] = set()
        self._offers: dict[str, dict[str, float]] = {}
        """When an attempt was offered to which agents. If it is still here, they refused it."""

    def others_lines(self) -> list[Line]:
        """Return all that has a claim on room, besides the jobs that wait on this agent."""
        told = (
            replace(line, waiters=[w for w in line.waiters if w.key not in self._arrived])
            for line in self._exchange.lines()
        )
        waiting = (line for line in told if line.waiters)
        return [*waiting, *self.leaving.values(), *self._delivered.values()]

    def begin(self, attempt_key: str, shape: Shape, to: str) -> None:
        waiter = Waiter(SENT, attempt_key)
        self.leaving[attempt_key] = Line(self._agent_id, Need(shape, only=to), [waiter])

    def end(self, attempt_key: str, *, offered: bool = True) -> None:
        def forget(_: object) -> None:
            self._delivered.pop(attempt_key, None)
            self._wake()

        line = self.leaving.pop(attempt_key, None)
        if line and line.need.only and offered:
            self._note_offer(attempt_key, line.need.only)
            self._delivered[attempt_key] = line
            self._exchange.changed()
            self._exchange.next_answer(line.need.only).add_done_callback(forget)

    def note_arrival(self, job: Job) -> None:
        """The agent that a job came from may list it for a moment longer."""
        if job.handed_from:
            self._arrived.add(job.attempt_key)
            loop = asyncio.get_running_loop()
            loop.call_later(_STILL_LISTED_SECONDS, self._arrived.discard, job.attempt_key)

    def refusals(self, attempt_key: str) -> dict[str, float]:
        """Return for how many more seconds each agent is not to be offered the attempt."""
        lately = time.monotonic() - _REFUSAL_SECONDS
        offers = self._offers.get(attempt_key, {})
        return {agent_id: when - lately for agent_id, when in offers.items() if when > lately}

    def _note_offer(self, attempt_key: str, agent_id: str) -> None:
        def forget() -> None:
            if self._offers.get(attempt_key) is offers:
                del self._offers[attempt_key]

        offers = self._offers.get(attempt_key, {}) | {agent_id: time.monotonic()}
        self._offers[attempt_key] = offers
        asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, forget)
