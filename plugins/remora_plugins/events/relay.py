"""Following every agent, this one included, for as long as a consumer is subscribed."""

import asyncio
import contextlib
from collections.abc import Iterator

from remora.api import Agent, Cluster, JobEvent, Node, RemoraError
from remora_plugins.events.feed import Feed, FeedQuery, read_own, read_peer
from remora_plugins.events.history import History, Source

_LONG_POLL_SECONDS = 10
_RETRY_SECONDS = 1
_DISCOVERY_SECONDS = 3
# Lets a burst of events share one write, and leaves the journal to the jobs meanwhile.
_BETWEEN_READS_SECONDS = 0.02
_ALL_PEERS = "*"


class Relay:
    def __init__(self, agent: Agent) -> None:
        self.history = History(agent)
        self._agent = agent
        self._consumers = 0
        self._subscription: Subscription | None = None

    @contextlib.contextmanager
    def subscribed(self) -> Iterator["Subscription"]:
        subscription = self._subscription = self._subscription or Subscription(
            self._agent, self.history
        )
        self._consumers += 1
        try:
            yield subscription
        finally:
            self._consumers -= 1
            if not self._consumers:
                subscription.task.cancel()
                self._subscription = None


class Subscription:
    def __init__(self, agent: Agent, history: History) -> None:
        self._agent = agent
        self._history = history
        self._sources: dict[str, Source] = {}
        self._listed: set[str] | None = None
        self._problems: dict[str, str] = {}
        self._behind = {_ALL_PEERS}
        self._followers = asyncio.TaskGroup()
        self.task = agent.spawn(self._follow_all())

    @property
    def caught_up(self) -> bool:
        """Whether every agent has been read to its end once, or found not to answer."""
        return not self._behind

    @property
    def missing(self) -> dict[str, str]:
        """The nodes whose events do not arrive now, and why."""
        names = {id: source.name for id, source in self._sources.items()}
        return {names.get(id, id): problem for id, problem in self._problems.items()}

    async def _follow_all(self) -> None:
        agent, known = self._agent, self._history.sources()
        # No consumer can resume from an empty history, so past events are not fetched for one.
        start = 0 if known else None
        try:
            async with self._followers:
                for source in [*known, Source(agent.id, agent.node_name, agent.url, start)]:
                    self._add(source)
                await self._discover_agents(start)
                while agent.store.shared:
                    await asyncio.sleep(_DISCOVERY_SECONDS)
                    await self._discover_agents()
        finally:
            self._history.wake_readers()

    def _add(self, source: Source) -> None:
        known = self._sources.setdefault(source.id, source)
        known.name, known.url = source.name, source.url
        if known is source:
            if not self.caught_up:
                self._behind.add(source.id)
            self._followers.create_task(self._follow(source))

    async def _discover_agents(self, start: int | None = 0) -> None:
        agent = self._agent
        try:
            nodes = await agent.require(Cluster).nodes() if agent.store.shared else []
        except RemoraError as error:
            self._listed = None
            self._note(_ALL_PEERS, f"New nodes cannot be found: {error}")
            return
        nodes = [node for node in nodes if node.state != "dead"]
        self._listed = {agent.id, *(node.id for node in nodes)}
        for node in nodes:
            self._add(Source(node.id, node.name, node.url, start))
        self._note(_ALL_PEERS, None)

    async def _follow(self, source: Source) -> None:
        wait = 0
        while True:
            try:
                feed = await self._read(source, source.position, wait)
                await self._record(source, feed, first=not wait)
            except RemoraError as error:
                # Once it answers, read it from its start, so that no event is skipped.
                source.position, wait = source.position or 0, 0
                if await self._forgotten(source):
                    return self._note(source.id, None)
                silent = error.code == "agent_unreachable"
                self._note(source.id, "Its agent does not answer." if silent else str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if not feed.more:
                wait = _LONG_POLL_SECONDS
                self._note(source.id, None)
                await asyncio.sleep(_BETWEEN_READS_SECONDS)

    async def _read(self, source: Source, after: int | None, wait: float) -> Feed:
        query = FeedQuery(after, wait)
        if source.id == self._agent.id:
            return await read_own(self._agent, query)
        # From our own record of its address, so that events keep coming while the store is down.
        node = Node(
            id=source.id,
            name=source.name,
            url=source.url,
            version="",
            start_time=0,
            heartbeat_time=0,
        )
        return await read_peer(self._agent, node, query)

    async def _record(self, source: Source, feed: Feed, *, first: bool) -> None:
        events = []
        for origin in set(feed.handed_from.values()):
            events += [e for e in await self._unread(origin) if e.uid in feed.handed_from]
        events += feed.events
        if events or feed.lost or first:
            lost = f"The node {source.name} no longer has all its events." if feed.lost else None
            await self._history.add(source, feed.position, events, lost)
        source.position = feed.position

    async def _unread(self, id: str) -> list[JobEvent]:
        """Look ahead in the agent that jobs came from, whose events about them must come first.

        It wrote those before it let the jobs go, so they are there by now.
        """
        if id not in self._sources:
            await self._discover_agents()
        events: list[JobEvent] = []
        if source := self._sources.get(id):
            feed = Feed(agent=id, position=source.position or 0, more=True)
            with contextlib.suppress(RemoraError):
                while feed.more:
                    feed = await self._read(source, feed.position, 0)
                    events += feed.events
        return events

    async def _forgotten(self, source: Source) -> bool:
        """Give up on an agent that does not answer, and is dead or no longer in the store."""
        if self._listed is None or source.id in self._listed:
            return False
        reason = f"The node {source.name} has left, and its last events may be lost."
        try:
            await self._history.forget(source, reason)
        except RemoraError:
            return False
        del self._sources[source.id]
        return True

    def _note(self, id: str, problem: str | None) -> None:
        if id in self._behind or self._problems.get(id) != problem:
            self._behind.discard(id)
            self._problems.pop(id, None)
            if problem:
                self._problems[id] = problem
            self._history.wake_readers()
