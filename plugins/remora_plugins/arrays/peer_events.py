"""Hearing of the jobs on one other agent, through one long poll however many they are."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec

from remora.api import Agent, Cluster, JobEvent, RemoraError

Inbox = asyncio.Queue[JobEvent | None]
"""Gets a job's events, and None when some may have been missed."""

_PATH = "/remora/v1/events/local"
_LONG_POLL_SECONDS = 20
_EVENTS_PER_ANSWER = 500


class _Feed(msgspec.Struct):
    position: int
    events: list[JobEvent] = []
    lost: bool = False


class PeerEvents:
    def __init__(self, agent: Agent, peer: str) -> None:
        self._agent = agent
        self._peer = peer
        self._inboxes: dict[str, Inbox] = {}
        self._reader: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def listening(self, uid: str) -> AsyncIterator[Inbox]:
        """The inbox gets every event from the start of the block on."""
        inbox = self._inboxes[uid] = Inbox()
        try:
            async with self._starting:
                if self._reader is None or self._reader.done():
                    try:
                        position = (await self._read()).position
                        self._reader = self._agent.spawn(self._deliver(position))
                    except RemoraError:
                        inbox.put_nowait(None)
            yield inbox
        finally:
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
                    if inbox := self._inboxes.get(event.uid):
                        inbox.put_nowait(event)
        for inbox in self._inboxes.values():
            inbox.put_nowait(None)

    async def _read(self, **query: int) -> _Feed:
        cluster = self._agent.require(Cluster)
        node = await cluster.node(self._peer)
        feed: _Feed = await cluster.get(node, _PATH, query, _Feed, wait=query.get("wait", 0))
        return feed
