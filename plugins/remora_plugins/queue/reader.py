"""Asking every agent for its part of the queue."""

import asyncio

from msgspec.structs import replace

from remora.api import Agent, Cluster, Node, PluginStatus, RemoraError, Unavailable, redact_urls
from remora_plugins.queue.job_pages import read_from_job_pages
from remora_plugins.queue.local import read_local
from remora_plugins.queue.merge import MergedQueue
from remora_plugins.queue.views import NODE_PATH, Queue, QueueReply

_PEERS_AT_ONCE = 32
_PEER_SECONDS = 8
_LISTED_PER_SECOND = 2000
"""A peer gets more time for a long list."""


class QueueReader:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._peers: list[Node] = []
        """As last listed. They still answer while the store is down."""

    async def read(self, limit: int) -> QueueReply:
        merged, turns = MergedQueue(limit), asyncio.Semaphore(_PEERS_AT_ONCE)

        async def add(node: Node) -> None:
            try:
                async with turns, asyncio.timeout(_PEER_SECONDS):
                    merged.add(await self._read_peer(node, limit))
            except TimeoutError:
                merged.missing[node.name] = f"It did not answer within {_PEER_SECONDS} s."
            except RemoraError as error:
                merged.missing[node.name] = redact_urls(str(error))

        plugins = self._agent.status().plugins
        try:
            if self._agent.store.shared and not _is_off(plugins, "cluster"):
                self._peers = await self._list_peers()
        except RemoraError as error:
            merged.missing["*"] = redact_urls(f"The agents cannot be listed: {error}")
            # One that was silent at the last listing may be back.
            self._peers = [replace(node, state="alive") for node in self._peers]
        try:
            if not _is_off(plugins, "jobs"):
                merged.add(read_local(self._agent, limit))
        except RemoraError as error:
            merged.missing[self._agent.node_name] = str(error)
        await asyncio.gather(*map(add, self._peers))
        return merged.reply()

    async def _list_peers(self) -> list[Node]:
        nodes = await self._agent.require(Cluster).nodes()
        others = (node for node in nodes if node.id != self._agent.id and node.state != "dead")
        return [node for node in others if not _is_off(node.plugins, "jobs")]

    async def _read_peer(self, node: Node, limit: int) -> Queue:
        if node.state != "alive":
            raise Unavailable(str(node.state_message))
        # A refused call can count against the peer, so it is asked only for what it has.
        if not _runs(node, "jobs"):
            raise Unavailable("Its plugin 'jobs' is not running.")
        cluster = self._agent.require(Cluster)
        if not _runs(node, "queue"):
            return await read_from_job_pages(cluster, node)
        wait = limit / _LISTED_PER_SECOND
        part: Queue = await cluster.get(node, NODE_PATH, {"limit": limit}, Queue, wait=wait)
        return part


def _is_off(plugins: list[PluginStatus], name: str) -> bool:
    return any((each.name, each.state) == (name, "disabled") for each in plugins)


def _runs(node: Node, name: str) -> bool:
    """Another distribution may have a plugin of the same name."""
    wanted = name, "running", "remora-agent"
    return any((each.name, each.state, each.distribution) == wanted for each in node.plugins)
