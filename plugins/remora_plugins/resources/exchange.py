"""Agents telling each other of their room and their first jobs, while either has jobs that wait."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from remora.api import Agent, Cluster, Node, RemoraError
from remora_plugins.resources.lines import Line, Shape

_REFRESH_SECONDS = 1.0
_REFRESHES_TO_MISS = 4
_PAUSE_FOR_EACH_PEER_SECONDS = 0.005
_FIRST_ANSWERS_SECONDS = 0.25


class Holdings(msgspec.Struct, frozen=True, kw_only=True):
    """What a node's jobs hold, in `units`."""

    held: dict[str, int]
    free_gpus: dict[str, int] | None = None
    spares: list[Shape] = []


class NodeQueue(msgspec.Struct, frozen=True, kw_only=True):
    """What an agent tells."""

    agent: str
    time_ns: int = 0
    refresh_seconds: float = _REFRESH_SECONDS
    asking: bool = False
    """Whether it wants to be told of each change."""
    draining: bool
    free_slots: int | None
    running: int
    holdings: Holdings
    lines: list[Line] = []
    taken_by_ray: dict[str, int] = {}
    """What Ray's own work has or waits for on the listener's node, which need not read that."""


@dataclass
class _Peer:
    node: Node | None = None
    heard: NodeQueue | None = None
    heard_at: float = 0.0
    told: NodeQueue | None = None
    told_at: float = 0.0
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    waiting: list[asyncio.Future[None]] = field(default_factory=list)
    """For the end of the next call."""


def takes_part(agent: Agent, peer: Node) -> bool:
    """The first release does not, and a call to a route that it lacks would count as a failure."""
    running = any(p.name == agent.plugin and p.state == "running" for p in peer.plugins)
    return running and peer.report.get(agent.plugin) is not None


class Exchange:
    def __init__(self, agent: Agent, own: Callable[[], NodeQueue], wake: Callable[[], None]):
        self._agent = agent
        self._describe_own = own
        self._wake = wake
        self._own: NodeQueue | None = None
        self._peers: dict[str, _Peer] = {}
        self._asked: set[str] = set()
        self.taken_by_ray: dict[str, dict[str, int]] = {}
        """By agent."""

    def heard(self, agent_id: str | None) -> NodeQueue | None:
        """Return what an agent has last told, unless that is too long ago."""
        peer = self._peers.get(agent_id or "")
        if peer is None or peer.heard is None:
            return None
        valid_for = _REFRESHES_TO_MISS * max(peer.heard.refresh_seconds, self._refresh_seconds)
        return peer.heard if time.monotonic() - peer.heard_at < valid_for else None

    def all_heard(self) -> list[NodeQueue]:
        return [heard for id in self._peers if (heard := self.heard(id))]

    def lines(self) -> list[Line]:
        return [line for heard in self.all_heard() for line in heard.lines]

    def changed(self) -> None:
        """What we would tell may be different now."""
        self._own = None
        for peer in self._peers.values():
            peer.changed.set()

    async def ask(self, nodes: Sequence[Node]) -> None:
        """Keep hearing from these agents and no others. Wait a moment for those that are new."""
        nodes = [node for node in nodes if node.state == "alive" and takes_part(self._agent, node)]
        new = [node.id for node in nodes if node.id not in self._asked]
        self._asked = {node.id for node in nodes}
        for node in nodes:
            self._peer(node.id).node = node
        self.changed()
        if new:
            await asyncio.wait(list(map(self.next_answer, new)), timeout=_FIRST_ANSWERS_SECONDS)

    def next_answer(self, agent_id: str) -> asyncio.Future[None]:
        """Call an agent that we ask. The future ends with that call, whatever its result."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if agent_id in self._asked:
            peer = self._peer(agent_id)
            peer.waiting.append(done)
            peer.changed.set()
        else:
            done.set_result(None)
        return done

    def answer(self, theirs: NodeQueue) -> NodeQueue:
        peer = self._peer(theirs.agent)
        self._hear(peer, theirs)
        return self._tell(theirs.agent, peer)

    @property
    def _refresh_seconds(self) -> float:
        return max(_REFRESH_SECONDS, 4 * _PAUSE_FOR_EACH_PEER_SECONDS * len(self._asked))

    def _peer(self, agent_id: str) -> _Peer:
        if agent_id not in self._peers:
            self._peers[agent_id] = _Peer()
            self._agent.spawn(self._keep_in_touch(agent_id, self._peers[agent_id]))
        return self._peers[agent_id]

    def _current(self, agent_id: str) -> NodeQueue:
        self._own = self._own or self._describe_own()
        return replace(
            self._own,
            asking=agent_id in self._asked,
            refresh_seconds=self._refresh_seconds,
            taken_by_ray=self.taken_by_ray.get(agent_id, {}),
        )

    def _tell(self, agent_id: str, peer: _Peer) -> NodeQueue:
        peer.told = self._current(agent_id)
        return replace(peer.told, time_ns=time.time_ns())

    def _hear(self, peer: _Peer, theirs: NodeQueue) -> None:
        # A call and an answer can overtake each other.
        latest = self.heard(theirs.agent)
        if latest is None or latest.time_ns <= theirs.time_ns:
            peer.heard, peer.heard_at = theirs, time.monotonic()
            peer.changed.set()
            self._wake()

    async def _keep_in_touch(self, agent_id: str, peer: _Peer) -> None:
        try:
            while peer.waiting or self._matters(agent_id, peer):
                peer.changed.clear()
                if peer.waiting or self._has_news(agent_id, peer):
                    await self._call(agent_id, peer)
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_REFRESH_SECONDS / 2):
                        await peer.changed.wait()
        finally:
            del self._peers[agent_id]
            self._wake()

    def _matters(self, agent_id: str, peer: _Peer) -> bool:
        heard = self.heard(agent_id)
        # One that we have stopped asking must be told so.
        asked = agent_id in self._asked or (peer.told and peer.told.asking)
        return bool(asked or (heard and heard.asking))

    def _has_news(self, agent_id: str, peer: _Peer) -> bool:
        own = self._current(agent_id)
        if own.asking and time.monotonic() - peer.told_at > own.refresh_seconds:
            return True
        # Every short job changes `running`, which only breaks ties, so that waits for a refresh.
        return peer.told is None or replace(peer.told, running=own.running) != own

    async def _call(self, agent_id: str, peer: _Peer) -> None:
        cluster = self._agent.require(Cluster)
        waiting, peer.waiting = peer.waiting, []
        pause = _PAUSE_FOR_EACH_PEER_SECONDS * len(self._peers)
        try:
            peer.node = peer.node or await cluster.node(agent_id)
            peer.told_at = time.monotonic()
            own = self._tell(agent_id, peer)
            self._hear(peer, await cluster.call(peer.node, "turns", own, NodeQueue))
        except RemoraError:
            peer.node = peer.heard = peer.told = None
            pause = self._refresh_seconds
            self._wake()
        for done in waiting:
            done.set_result(None)
        await asyncio.sleep(pause)
