"""Cluster events. Ray has no call for them: each node has them in files, which its agent reads."""

import asyncio

import msgspec
from aiohttp import web

from remora.api import Agent, Cluster, Node, NotFound, RemoraError, Routes
from remora.api.provisional import Listing, RayEvent, require_home
from remora_plugins.state import event_files

table = Routes()

_ROUTE = "/remora/v1/ray-events"
_PEERS_AT_ONCE = 8


@table.get(_ROUTE, reply=Listing[RayEvent])
async def node_events(agent: Agent, request: web.Request) -> Listing[RayEvent]:
    """The newest of Ray's events on this node, for other agents."""
    node = await require_home(agent).local_node()
    if node is None:
        raise NotFound("No Ray node of this cluster runs on this machine.")
    return await asyncio.to_thread(event_files.read, node.log_dir)


class ClusterEvents:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def recent(self) -> Listing[RayEvent]:
        home, cluster = require_home(self._agent), self._agent.find(Cluster)
        nodes, local = await home.nodes(), await home.local_node()
        problems = {node.id: "no agent runs beside it." for node in nodes if node.alive}
        found: Listing[RayEvent] = Listing([])
        if local:
            found = await asyncio.to_thread(event_files.read, local.log_dir)
            problems.pop(local.id, None)
        turn = asyncio.Semaphore(_PEERS_AT_ONCE)

        async def add(cluster: Cluster, peer: Node, node_id: str) -> None:
            nonlocal found
            try:
                async with turn:
                    theirs = await cluster.get(peer, _ROUTE, {}, Listing[RayEvent], wait=2)
            except RemoraError as error:
                if node_id in problems:
                    old = error.code == "no_route"
                    problems[node_id] = "its agent is too old to send them." if old else str(error)
                return
            truncated = found.truncated + theirs.truncated
            found = event_files.newest([*found.rows, *theirs.rows], truncated)
            problems.pop(node_id, None)

        if cluster:
            peers = (p for p in await cluster.nodes() if p.id != self._agent.id)
            living = (p for p in peers if p.state != "dead")
            await asyncio.gather(*(add(cluster, p, p.ray_node_id) for p in living if p.ray_node_id))
        missing = [f"Ray's node {id[:8]} is left out: {why}" for id, why in problems.items()]
        return msgspec.structs.replace(found, missing=missing)
