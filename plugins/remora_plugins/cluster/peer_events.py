"""Hearing of the jobs on one other agent, through one long poll however many they are."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec

from remora.api import Agent, Cluster, JobEvent, RemoraError

Inbox = asyncio.Queue[JobEvent | None]
"""Gets a job's events, and None when it has moved, or some may have been missed."""

_PATH = "/remora/v1/events/local"
_LONG_POLL_SECONDS = 20
_EVENTS_PER_ANSWER = 500


class _Feed(msgspec.Struct):
    position: int
    events: list[JobEvent] = []
    lost: bool = False
    handed_over: list[str] | None = None


class PeerEvents:
    def __init__(self, agent: Agent, peer: str) -> None:
        self._agent = agent
        self._peer = peer
        self._inboxes: dict[str, set[Inbox]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self.tells_of_hand_overs = False

    @property
    def connected(self) -> bool:
        return self._reader is not None and not self._reader.done()

    @contextlib.asynccontextmanager
    async def listening(self, uid: str) -> AsyncIterator[Inbox]:
        """The inbox gets every event from the start of the block on."""
        inbox = Inbox()
        self._inboxes.setdefault(uid, set()).add(inbox)
        try:
            async with self._starting:
                if not self.connected:
                    try:
                        position = (await self._read()).position
                        self._reader = self._agent.spawn(self._deliver(position))
                    except RemoraError:
                        inbox.put_nowait(None)
            yield inbox
        finally:
            self._inboxes[uid].remove(inbox)
            if not self._inboxes[uid]:
                del self._inboxes[uid]
            if self._reader and not self._inboxes:
                self._reader.cancel()
                self._reader = None

    async def last_event(self, uid: str) -> JobEvent | None:
        """Search the events that the peer still has. They outlast a job that is deleted."""
        position = (await self._read()).position
        while position > 0:
            position = max(position - _EVENTS_PER_ANSWER, 0)
            feed = await self._read(after=position)
            if found := [event for event in feed.events if event.uid == uid]:
                return next((event for event in found if event.status.final), found[-1])
            if feed.lost:
                break
        return None

    async def _deliver(self, position: int) -> None:
        with contextlib.suppress(RemoraError):
            while not (feed := await self._read(after=position, wait=_LONG_POLL_SECONDS)).lost:
                position = feed.position
                for event in feed.events:
                    self._tell(event.uid, event)
                for uid in feed.handed_over or ():
                    self._tell(uid, None)
        for uid in self._inboxes:
            self._tell(uid, None)

    def _tell(self, uid: str, event: JobEvent | None) -> None:
        for inbox in self._inboxes.get(uid, ()):
            inbox.put_nowait(event)

    async def _read(self, **query: int) -> _Feed:
        cluster = self._agent.require(Cluster)
        node = await cluster.node(self._peer)
        feed: _Feed = await cluster.get(node, _PATH, query, _Feed, wait=query.get("wait", 0))
        self.tells_of_hand_overs = feed.handed_over is not None
        return feed
