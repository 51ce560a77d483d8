"""Keeping jobs in line and carrying out the plan, whoever counts the resources."""

import abc
import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from remora.api import Agent, Cluster, Job, Node, Unavailable, now_ms
from remora.api.provisional import Hindrance, Placement, Rank, Slots, WaitCause
from remora_plugins.resources import reasons
from remora_plugins.resources.capacity import ResourceSettings
from remora_plugins.resources.exchange import Exchange, Holdings, NodeQueue
from remora_plugins.resources.lines import Line, Lines, Need, Shape, Waiter
from remora_plugins.resources.plan import Plan, Start, make_plan
from remora_plugins.resources.rooms import Room
from remora_plugins.resources.survey import Survey
from remora_plugins.resources.transfers import SENT, Transfers

_STALLED_SECONDS = 5.0
_AFTER_SILENCE_SECONDS = 1.0
_WAITERS_TOLD = 8
_LINES_TOLD = 100


class Entry(NamedTuple):
    job: Job
    need: Need
    rank: Rank
    joined: float
    turn: asyncio.Future[str]
    """Gets the id of the agent that is to run the job."""


class Scheduler(abc.ABC):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._max_passes = agent.settings(ResourceSettings).max_passes
        self._lines = Lines(agent.id)
        self._entries: dict[str, Entry] = {}
        self._kept_rooms: dict[str, Line] = {}
        self._hindrances: dict[Need, Hindrance] = {}
        self._has_room_since: dict[str, float] = {}
        self.exchange = Exchange(agent, self._describe, self._wake)
        self._in_need_of_survey = 0
        self._survey = Survey(
            agent,
            self.exchange,
            self._read_cluster,
            lambda: bool(self._in_need_of_survey or self._transfers.leaving),
            self._wake,
        )
        self._transfers = Transfers(agent.id, self.exchange, self._wake)

    @abc.abstractmethod
    async def reserve(self, job: Job, explain: Callable[[str], None]) -> Placement: ...

    @abc.abstractmethod
    def _needs_survey(self, need: Need) -> bool:
        """Whether such a job cannot be placed from what this agent knows by itself."""

    @abc.abstractmethod
    async def _read_cluster(self, whole: bool) -> Sequence[Node]:
        """For the `Survey`: bring `_rooms` up to date."""

    @abc.abstractmethod
    def _rooms(self) -> list[Room]: ...

    @abc.abstractmethod
    def _holdings(self) -> Holdings: ...

    @abc.abstractmethod
    def _grant(self, start: Start) -> bool:
        """Take what one of our jobs needs for its start, if that can be had at once."""

    @abc.abstractmethod
    def _give_back(self, attempt_key: str) -> None: ...

    @abc.abstractmethod
    def _follow_up(self, plan: Plan, rooms: Sequence[Room], unmet: Sequence[Start]) -> None:
        """Work towards the starts that are not granted, our own and other agents'."""

    @property
    def _idle(self) -> bool:
        return not self._lines

    @property
    def _trouble(self) -> str | None:
        """Why none of our jobs can start, whatever is free. They then hold nobody back."""
        return None

    @property
    def _slots(self) -> Slots:
        return self._agent.require(Slots)

    def schedule(self) -> int:
        self.exchange.changed()
        others = self._transfers.others_lines()
        if self._idle and not (others or self._kept_rooms):
            self._has_room_since = {}
            return 0
        self._survey.run_if_needed(others_wait=bool(others))
        now, rooms = time.monotonic(), self._rooms()
        stalled = {key for key, t in self._has_room_since.items() if now - t > _STALLED_SECONDS}
        plan = make_plan(self._lines.first(), [*others, *self._kept_rooms.values()], rooms, stalled)

        unmet = [start for start in plan.starts if not self._carry_out(start)]
        unused = [start.waiter.key for start in unmet if start.waiter.rank != SENT] + plan.stalled
        self._has_room_since = {key: self._has_room_since.get(key, now) for key in unused}
        self._note_hindrances(plan, rooms)
        self._follow_up(plan, rooms, unmet)
        here = (start for start in unmet if start.room.agent == self._agent.id)
        kept = sum(not (self._trouble and start.waiter.key in self._entries) for start in here)
        # Until the cluster has been read, any of our jobs may turn out to be next on this node.
        unread = not (self._survey.current or self._survey.outage)
        may_be_next = self._in_need_of_survey + (0 if rooms else len(self._kept_rooms))
        return max(kept, may_be_next if unread else 0)

    def hindrance(self, job: Job) -> Hindrance | None:
        if (entry := self._entries.get(job.attempt_key)) is None:
            return None
        known = self._hindrances.get(entry.need)
        return known or Hindrance("turn", f"{reasons.waiting_for(entry.need)}.")

    def left(self, attempt_key: str) -> None:
        self._give_back(attempt_key)
        self._transfers.end(attempt_key)
        if self._kept_rooms.pop(attempt_key, None):
            self._wake()

    def keep_room(self, key: str, like: Job, rank: Rank) -> None:
        need = Need(Shape.of(like.resources), only=self._agent.id)
        self._kept_rooms[key] = Line(self._agent.id, need, [Waiter(rank, key)])

    async def _wait_for_turn(self, job: Job, need: Need) -> str:
        """Return the agent that is to run the job. If that is this one, the job has its slot."""
        key = job.attempt_key
        while True:
            refusals = self._transfers.refusals(key)
            turn = self._join(job, replace(need, avoid=frozenset(refusals)))
            try:
                await asyncio.wait([turn], timeout=min(refusals.values(), default=None))
            finally:
                self._remove(key)
            if not turn.done():
                continue
            chosen = turn.result()
            # Ask the peer itself, since an offered job is stuck until it answers.
            with contextlib.suppress(Unavailable):
                if chosen == self._agent.id or await self._agent.require(Cluster).answers(chosen):
                    return chosen
            self._give_back(key)
            self._transfers.end(key, offered=False)
            await asyncio.sleep(_AFTER_SILENCE_SECONDS)

    def _join(self, job: Job, need: Need) -> asyncio.Future[str]:
        rank, turn = self._slots.rank(job), asyncio.get_running_loop().create_future()
        self._entries[job.attempt_key] = Entry(job, need, rank, time.monotonic(), turn)
        self._lines.add(need, Waiter(rank, job.attempt_key, self._max_passes))
        self._in_need_of_survey += self._needs_survey(need)
        self._transfers.note_arrival(job)
        self._wake()
        return turn

    def _remove(self, attempt_key: str) -> None:
        if entry := self._entries.pop(attempt_key, None):
            self._lines.remove(entry.need, entry.rank)
            self._in_need_of_survey -= self._needs_survey(entry.need)
            if entry.need not in self._lines:
                self._hindrances.pop(entry.need, None)
            self._wake()

    def _is_known(self, need: Need) -> bool:
        return self._survey.current or not self._needs_survey(need)

    def _carry_out(self, start: Start) -> bool:
        key, agent_id = start.waiter.key, start.room.agent
        entry = self._entries.get(key)
        if not (entry and entry.rank == start.waiter.rank and agent_id):
            return False
        if not (self._is_known(entry.need) and self._grant(start)):
            return False
        for claim in start.fit.passed:
            if claim.line and claim.waiter:
                self._lines.count_pass(claim.line, claim.waiter)
        self._remove(key)
        if agent_id == self._agent.id:
            self._slots.occupy(entry.rank)
        else:
            self._transfers.begin(key, entry.need.shape, agent_id)
        entry.turn.set_result(agent_id)
        return True

    def _note_hindrances(self, plan: Plan, rooms: Sequence[Room]) -> None:
        for need, outlook in plan.outlooks.items():
            if need in self._lines:
                cause, message = self._explain(need, outlook.cause, rooms)
                known = self._hindrances.get(need)
                since = known.since if known and known.cause == cause else now_ms()
                self._hindrances[need] = Hindrance(cause, message, since)

    def _explain(
        self, need: Need, cause: WaitCause | None, rooms: Sequence[Room]
    ) -> tuple[WaitCause, str]:
        unsure = cause == "no_node" and self._needs_survey(need) and self._survey.outage
        if outage := self._trouble or unsure:
            return "outage", f"{reasons.waiting_for(need)}. {outage}"
        if cause is None or not self._is_known(need):
            return "turn", f"{reasons.waiting_for(need)}."
        drained = cause == "no_agent" and self._slots.draining
        return "drain" if drained else cause, reasons.explain(need, cause, rooms)

    def _describe(self, *, with_lines: bool = True) -> NodeQueue:
        slots, lines = self._slots, []
        if with_lines and not self._trouble:
            first = sorted(self._lines.first(), key=lambda line: line.waiters[0].rank)
            lines = [replace(ln, waiters=ln.waiters[:_WAITERS_TOLD]) for ln in first[:_LINES_TOLD]]
        if with_lines and slots.kept_for_elements:
            coming = [Waiter(rank, f"after-{rank.submitted}") for rank in slots.kept_for_elements]
            lines.append(Line(self._agent.id, Need(Shape(), only=self._agent.id), coming))
        return NodeQueue(
            agent=self._agent.id,
            draining=slots.draining,
            free_slots=slots.limit - slots.running if slots.limit else None,
            running=slots.running,
            holdings=self._holdings(),
            lines=[*lines, *self._transfers.leaving.values(), *self._kept_rooms.values()],
        )

    def _complete(self, room: Room) -> bool:
        """Add to a room what its agent knows. Return False if that has not told us."""
        if room.agent == self._agent.id:
            told, room.ahead = self._describe(with_lines=False), self._slots.waiting
        elif heard := self.exchange.heard(room.agent):
            told = heard
        else:
            return False
        holdings = told.holdings
        room.free.subtract(holdings.held)
        room.gpus = None if holdings.free_gpus is None else Counter(holdings.free_gpus)
        room.spares.update(holdings.spares)
        room.slots = math.inf if told.free_slots is None else told.free_slots
        room.running = told.running
        room.obstacle = reasons.DRAINED if told.draining else room.obstacle
        return True

    def _wake(self) -> None:
        if slots := self._agent.find(Slots):
            slots.admit_soon()


def must_stay(job: Job) -> bool:
    """A job moves at most once, and never away from the files of its earlier attempts."""
    return bool(job.handed_from or job.files or job.private_cluster)
