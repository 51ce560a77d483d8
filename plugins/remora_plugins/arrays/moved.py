"""Following an element that was handed over, by the routes that every release has."""

import asyncio
import contextlib
from collections.abc import Callable
from urllib.parse import quote

from remora.api import Agent, Cluster, Job, JobStatus, NotFound, RemoraError, Unavailable
from remora.api.provisional import first_of
from remora_plugins.arrays.peer_events import Inbox, PeerEvents
from remora_plugins.arrays.table import Row

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5.0
# No event tells of a second hand-over, which only a job that is PENDING can have.
_RECHECK_SECONDS = {JobStatus.PENDING: 5.0, JobStatus.RUNNING: 600.0}


class MovedElements:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._peers: dict[str, PeerEvents] = {}

    async def follow(
        self,
        row: Row,
        id: str,
        uid: str,
        stopping: asyncio.Event,
        note_status: Callable[[JobStatus], None],
    ) -> Row:
        """Return the row once the element has ended or moved on. An outage only delays that."""
        assert row.moved_to
        peer = row.moved_to
        events = self._peers.setdefault(peer, PeerEvents(self._agent, peer))
        element = _MovedElement(self._agent, events, row, id, uid, stopping, note_status)
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with contextlib.suppress(RemoraError):
                async with events.listening(uid) as inbox:
                    if changed := await element.follow(inbox):
                        return changed
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


class _MovedElement:
    def __init__(
        self,
        agent: Agent,
        events: PeerEvents,
        row: Row,
        id: str,
        uid: str,
        stopping: asyncio.Event,
        note_status: Callable[[JobStatus], None],
    ) -> None:
        self._agent = agent
        self._events = events
        self._row = row
        self._id = id
        self._uid = uid
        self._stopping = stopping
        self._note_status = note_status

    async def follow(self, inbox: Inbox) -> Row | None:
        """Return None if the peer's events have broken off."""
        while True:
            job = await self._look_up()
            if isinstance(job, Row):
                return job
            row = self._row._replace(moved_to=None if job.owner == self._agent.id else job.owner)
            if job.status.final:
                return row.ended_as(job)
            if row != self._row:
                return row
            stopped = self._stopping.is_set()
            if stopped and not job.stop_requested:
                await self._agent.require(Cluster).stop(job)
            status = job.status
            while True:
                self._note_status(status)
                arrival = asyncio.ensure_future(inbox.get())
                stop = () if stopped else (self._stopping.wait(),)
                if await first_of(arrival, *stop, seconds=_RECHECK_SECONDS[status]) != 0:
                    break
                if (event := arrival.result()) is None:
                    return None
                if event.status.final:
                    return row.ended_as(event)
                status = event.status

    async def _look_up(self) -> Job | Row:
        """Return the record, or the final row if there is none any more."""
        cluster = self._agent.require(Cluster)
        try:
            node = await cluster.node(self._row.moved_to or "")
            path = f"/remora/v1/jobs/{quote(self._id, safe='')}"
            job: Job = await cluster.get(node, path, {}, Job)
            if job.uid == self._uid:
                return job
        except NotFound:
            pass
        except RemoraError as error:
            # The store's copy says how it ended, or that its agent has been declared dead.
            copy = await cluster.find(self._id)
            if copy and copy.uid == self._uid and copy.status.final:
                return copy
            if error.code == "agent_dead":
                return self._row.failed(str(error))
            raise
        return await self._as_deleted()

    async def _as_deleted(self) -> Row:
        try:
            event = await self._events.last_event(self._uid)
        except Unavailable:
            raise
        except RemoraError:  # The peer has switched off its events.
            event = None
        if event and event.status.final:
            return self._row.ended_as(event)
        return self._row.failed("It was deleted on another node before the array had its result.")
