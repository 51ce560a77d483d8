"""Gathering what each node's raylet and agent say of it. A silent source costs only its figures."""

import asyncio
import contextlib
from collections.abc import Iterable
from functools import partial

import msgspec

from remora.api import Agent, Cluster, Machine, Node, NotFound, RayCluster, RayNode, RemoraError
from remora.api.provisional import RayNodeStats, agents_by_ray_node
from remora_plugins.dashboard import rows
from remora_plugins.dashboard.cache import Cache
from remora_plugins.dashboard.gauges import Gauges
from remora_plugins.dashboard.rows import Reading

_RAYLET_SECONDS = 2
_PATIENCE_SECONDS = 6
_NODES_AT_ONCE = 32


class Readings:
    def __init__(self, agent: Agent, home: RayCluster, cache: Cache) -> None:
        self._agent = agent
        self._home = home
        self._cache = cache
        self._gauges = Gauges()
        self._turns = asyncio.Semaphore(_NODES_AT_ONCE)

    async def of(self, nodes: Iterable[RayNode]) -> dict[str, Reading]:
        """Return a reading for each node by its id, whatever is down."""
        agents = await self._cache.get("agents", self._agents)

        async def read(node: RayNode) -> tuple[str, Reading]:
            if not node.alive:
                return node.id, Reading()
            shared = self._cache.get(
                f"node {node.id}", partial(self._read, node, agents.get(node.id))
            )
            try:
                return node.id, await asyncio.wait_for(shared, _PATIENCE_SECONDS)
            except TimeoutError:
                return node.id, Reading(problem="its figures have not come in time")

        return dict(await asyncio.gather(*map(read, nodes)))

    async def own(self, node_id: str) -> Reading:
        node = await self._home.local_node()
        if node is None or node.id != node_id:
            raise NotFound(f"This agent does not run beside the Ray node {node_id[:100]!r}.")
        return await self._cache.get(f"own {node.id}", partial(self._measure, node))

    async def _agents(self) -> dict[str, Node]:
        return await agents_by_ray_node(self._agent, with_own=True)

    async def _read(self, node: RayNode, beside: Node | None) -> Reading:
        heartbeat = _machine_of(beside)
        async with self._turns:
            reading = await self._ask_agent(node, beside)
            if reading is None:
                stats = await self._ask_raylet(node)
                reading = Reading(
                    machine=rows.of_heartbeat(heartbeat) if heartbeat else {},
                    raylet=rows.of_store(stats),
                    workers=rows.of_workers(stats, {}),
                    problem="no agent there measures it for the dashboard",
                )
        gpus = [rows.of_gpu(gpu) for gpu in heartbeat.gpus] if heartbeat else []
        return msgspec.structs.replace(reading, machine=reading.machine | {"gpus": gpus})

    async def _ask_agent(self, node: RayNode, beside: Node | None) -> Reading | None:
        with contextlib.suppress(RemoraError):
            if beside is None or beside.id == self._agent.id:
                return await self.own(node.id)
            if beside.state == "alive":
                reading: Reading = await self._agent.require(Cluster).get(
                    beside, f"/remora/v1/readings/{node.id}", {}, Reading, wait=_RAYLET_SECONDS
                )
                return reading
        return None

    async def _ask_raylet(self, node: RayNode) -> RayNodeStats | None:
        try:
            return await asyncio.wait_for(self._home.state.node_stats(node.id), _RAYLET_SECONDS)
        except (RemoraError, TimeoutError):
            return None

    async def _measure(self, node: RayNode) -> Reading:
        stats = await self._ask_raylet(node)
        pids = [worker.pid for worker in stats.workers] if stats else []
        machine, raylet, processes = await self._gauges.measure(node, pids)
        return Reading(
            machine=machine | {"cmdline": raylet.get("cmdline", [])},
            raylet=rows.of_store(stats) | {"pid": raylet.get("pid")},
            workers=rows.of_workers(stats, processes),
            problem=None if stats else "its raylet does not answer",
        )


def _machine_of(agent: Node | None) -> Machine | None:
    """Return the figures in a living agent's last heartbeat."""
    with contextlib.suppress(msgspec.ValidationError):
        if agent and agent.state == "alive":
            return msgspec.convert(agent.report.get("machine"), Machine)
    return None
