"""The agents that the store names, and whether each is alive, unreachable or dead."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from remora.api import (
    Agent,
    Job,
    JobStatus,
    Node,
    RemoraError,
    Unavailable,
    now_ms,
)
from remora.api.provisional import home_cluster
from remora_plugins.cluster import records
from remora_plugins.cluster.peers import Peers, Unreachable, each, on_loopback
from remora_plugins.cluster.records import Death
from remora_plugins.cluster.settings import ClusterSettings

PEERS_AT_ONCE = 64
_NODES_PER_READ = 200
_WATCH_PAUSE_SECONDS = 0.2
# A peer fetches a job's packages before it answers an offer, and starts over if we hang up.
_LONGEST_CALL_SECONDS = 900


class Gone(RemoraError):
    status = 410
    code = "agent_dead"


class Membership:
    def __init__(self, agent: Agent, peers: Peers) -> None:
        self._agent = agent
        self._peers = peers
        self._settings = agent.settings(ClusterSettings)
        self._last_seen: dict[str, Node] = {}
        self.unregistered: set[str] = set()
        """The agents that were asked for, and that the store did not have."""
        self._dead: dict[str, int] = {}
        self.must_warn_of_loopback = on_loopback(agent.url)

    def last_seen(self) -> list[Node]:
        return [node for node in self._last_seen.values() if node.state != "dead"]

    async def get(self, agent_id: str) -> Node:
        """Return an agent's record. During an outage, the one that we saw last will do."""
        try:
            found = await self._read([agent_id])
        except Unavailable:
            if agent_id in self._last_seen:
                return self._last_seen[agent_id]
            raise
        if not found:
            self.unregistered.add(agent_id)
            raise Unavailable(
                f"The agent {agent_id} is not registered in the store; if it is gone for good, "
                f"run `remora nodes forget {agent_id}`."
            )
        return found[0]

    async def reach(self, agent_id: str) -> Node:
        """Return an agent that has just answered. Raises `Gone` if it is dead."""
        node = await self.get(agent_id)
        try:
            if node.state != "dead":
                await self._peers.confirm(node)
                return node
        except Unreachable as error:
            [node] = await self.mark_dead([unreachable(node, error)])
            if node.state != "dead":
                raise
        raise Gone(node.state_message)

    async def call(self, agent_id: str, method: str, path: str, **options: Any) -> Any:
        """Have an agent change something, and wait for that as long as it answers pings."""
        node = await self.reach(agent_id)
        call = self._peers.call(node, method, path, wait=_LONGEST_CALL_SECONDS, **options)
        return await self._peers.while_alive(node, call)

    async def others(self) -> list[Node]:
        """Return the other agents' records, unchecked. Those that read "dead" are forgotten."""
        keys = await self._agent.store.keys(records.AGENTS)
        ids = sorted({key.split("/")[1] for key in keys} - {self._agent.id})
        nodes = []
        for start in range(0, len(ids), _NODES_PER_READ):
            nodes += await self._read(ids[start : start + _NODES_PER_READ])
        if any(node.state != "dead" for node in nodes):
            self.warn_of_loopback()
        return nodes

    async def probe(self, nodes: Iterable[Node], *, trust_heartbeats: bool) -> list[Node]:
        """Ping each agent for its state, unless `trust_heartbeats` and it has a recent one."""

        async def check(node: Node) -> Node:
            recent = node.state == "alive" and not self._overdue(node)
            if trust_heartbeats and recent and not self._peers.failed_since_heartbeat(node):
                return node
            try:
                return node if node.state == "dead" else await self._peers.ping(node)
            except Unreachable as error:
                return unreachable(node, error)

        return await self.mark_dead(await each(check, nodes, PEERS_AT_ONCE))

    async def mark_dead(self, nodes: Sequence[Node]) -> list[Node]:
        """Declare dead those that answer neither us nor the store, if Ray has lost their node."""
        silent = [node for node in nodes if node.state == "unreachable" and node.ray_node_id]
        with contextlib.suppress(Unavailable):
            await self._update_verdicts(silent)
        dead = {node.id for node in silent if self._dead.get(node.id) == node.heartbeat_time}
        reason = "is silent, and Ray has declared its node dead"
        return [as_dead(node, reason) if node.id in dead else node for node in nodes]

    def warn_of_loopback(self) -> None:
        if self.must_warn_of_loopback:
            self.must_warn_of_loopback = False
            self._agent.log.warning(
                "This agent is on loopback (%s) in a cluster of several nodes, so peers on other "
                "machines cannot reach it; set --listen and --advertise-address.",
                self._agent.url,
            )

    async def _update_verdicts(self, silent: Sequence[Node]) -> None:
        """A verdict is stored, because Ray drops dead nodes. It holds until the next heartbeat."""
        store, home = self._agent.store, home_cluster(self._agent)
        found = await store.get_many([records.dead_key(node.id) for node in silent])
        stored = {n.id: records.read(found, records.dead_key(n.id), Death) for n in silent}
        self._dead |= {id: death.heartbeat_time for id, death in stored.items() if death}
        unjudged = [
            n for n in silent if self._overdue(n) and self._dead.get(n.id) != n.heartbeat_time
        ]
        if home and unjudged:
            lost = {node.id for node in await home.nodes() if not node.alive}
            for node in (node for node in unjudged if node.ray_node_id in lost):
                death = Death(heartbeat_time=node.heartbeat_time)
                await store.put(records.dead_key(node.id), records.encode(death))
                self._dead[node.id] = node.heartbeat_time

    def _overdue(self, node: Node) -> bool:
        return now_ms() - node.heartbeat_time > self._settings.overdue_ms(node)

    async def _read(self, ids: Sequence[str]) -> list[Node]:
        keys = [(records.agent_key(id), records.forgotten_key(id)) for id in ids]
        found = await self._agent.store.get_many([key for pair in keys for key in pair])
        either = (records.read(found, own if own in found else gone, Node) for own, gone in keys)
        nodes = [node for node in either if node]
        self._last_seen |= {node.id: replace(node, plugins=[], report={}) for node in nodes}
        return nodes


async def beats_again(agent: Agent, node: Node, age_ms: int) -> bool:
    """Watch an agent's record until it is renewed, or until its heartbeat has that age."""
    key = records.agent_key(node.id)
    give_up = min(node.heartbeat_time, now_ms()) + age_ms
    while now_ms() < give_up:
        await asyncio.sleep(_WATCH_PAUSE_SECONDS)
        latest = records.read(await agent.store.get_many([key]), key, Node)
        if latest and latest.heartbeat_time != node.heartbeat_time:
            return latest.state == "alive"
    return False


def unreachable(node: Node, error: Unreachable) -> Node:
    return replace(node, state="unreachable", state_message=str(error))


def as_last_known(copy: Job, owner: Node) -> Job:
    """Return the store's copy of a silent agent's job, with a status and a message that say so."""
    if owner.state == "dead" and not copy.status.final:
        return replace(
            copy,
            status=JobStatus.FAILED,
            message=f"{owner.state_message} The job was last known to be {copy.status}.",
            error_type="JOB_SUPERVISOR_ACTOR_DIED",
            end_time=max(owner.heartbeat_time, copy.start_time),
        )
    if copy.status.final:
        return replace(copy, message=f"{copy.message.rstrip()}\n{owner.state_message}")
    return replace(copy, message=f"{owner.state_message} This is its job's last known status.")


def as_dead(node: Node, reason: str) -> Node:
    return replace(node, state="dead", state_message=f"The agent on {node.name!r} {reason}.")
