"""Cluster events. Ray has no call for them: each node has them in files, which its agent reads."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from remora.api import Agent, Cluster, Node, NotFound, RemoraError, Routes
from remora.api.provisional import Listing, RayEvent, read_tail
from remora_plugins.state.home import require_home
from remora_plugins.state.log_directory import LogDirectory

table = Routes()

_ROUTE = "/remora/v1/ray-events"
_KEPT = 10_000
_BYTES_PER_FILE = 5 * 2**20
_PEERS_AT_ONCE = 8


@table.get(_ROUTE, reply=Listing[RayEvent])
async def node_events(agent: Agent, request: web.Request) -> Listing[RayEvent]:
    """The newest of Ray's events on this node, for other agents."""
    node = await require_home(agent).local_node()
    if node is None:
        raise NotFound("No Ray node of this cluster runs on this machine.")
    return await asyncio.to_thread(_read, node.log_dir)


class ClusterEvents:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def recent(self) -> Listing[RayEvent]:
        home, cluster = require_home(self._agent), self._agent.find(Cluster)
        nodes, local = await home.nodes(), await home.local_node()
        problems = {node.id: "no agent runs beside it." for node in nodes if node.alive}
        found: Listing[RayEvent] = Listing([])
        if local:
            found = await asyncio.to_thread(_read, local.log_dir)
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
            found = _newest([*found.rows, *theirs.rows], found.truncated + theirs.truncated)
            problems.pop(node_id, None)

        if cluster:
            peers = (p for p in await cluster.nodes() if p.id != self._agent.id)
            living = (p for p in peers if p.state != "dead")
            await asyncio.gather(*(add(cluster, p, p.ray_node_id) for p in living if p.ray_node_id))
        missing = [f"Ray's node {id[:8]} is left out: {why}" for id, why in problems.items()]
        return msgspec.structs.replace(found, missing=missing)


def _read(log_dir: Path) -> Listing[RayEvent]:
    directory = LogDirectory(log_dir)
    found: Listing[RayEvent] = Listing([])
    for name in directory.names("events/event_*.log"):
        with contextlib.suppress(NotFound):
            if events := list(_parse(read_tail(directory.file(name), _BYTES_PER_FILE))):
                found = _newest([*found.rows, *events], found.truncated)
    return found


def _parse(text: str) -> Iterator[RayEvent]:
    """A line that is cut, as the first and the last may be, is passed over."""
    for line in text.split("\n"):
        with contextlib.suppress(msgspec.MsgspecError):
            fields = msgspec.json.decode(line, type=dict[str, Any])
            # Ray's C++ has names of its own for these two, and escapes line breaks twice.
            fields.setdefault("source_hostname", fields.get("host_name", ""))
            fields.setdefault("source_pid", fields.get("pid", 0))
            fields["message"] = str(fields.get("message", "")).replace("\\n", "\n")
            yield msgspec.convert(fields, RayEvent, strict=False)


def _newest(events: Iterable[RayEvent], truncated: int) -> Listing[RayEvent]:
    """Nodes on one machine share their files, so an event may come several times."""
    unique = sorted({e.event_id: e for e in events}.values(), key=lambda event: event.timestamp)
    return Listing(unique[-_KEPT:], truncated=truncated + max(len(unique) - _KEPT, 0))
