"""`RayState`: what a cluster is doing, from its GCS, its raylets and its runtime env agents."""

import asyncio
import contextlib

from remora.api import NotFound, RayPlacementGroup, Unavailable
from remora.api.provisional import (
    Filter,
    Listing,
    RayActorDetails,
    RayGroupDetails,
    RayNodeSetup,
    RayNodeStats,
    RayObject,
    RayRuntimeEnv,
    RayTask,
    RayUsage,
    RayWorker,
)
from remora_plugins.gcs.state import (
    actors,
    placement_groups,
    raylets,
    runtime_envs,
    tasks,
    usage,
    workers,
)
from remora_plugins.gcs.state.client import MAX_ROWS, GcsClient
from remora_plugins.gcs.state.heap import trimmed_later


class GcsState:
    def __init__(self, gcs: GcsClient) -> None:
        self._gcs = gcs
        # Reading 10,000 tasks takes about 30 MB for a moment, so such reads take turns.
        self._long_read = asyncio.Semaphore(2)
        self._nodes: dict[str, RayNodeSetup] = {}
        self._lookup = asyncio.Lock()

    async def tasks(
        self, *filters: Filter, limit: int = MAX_ROWS, drivers: bool = False
    ) -> Listing[RayTask]:
        one_task = any(each.column == "task_id" and each.equal for each in filters)
        async with contextlib.nullcontext() if one_task else self._long_read:
            return trimmed_later(await tasks.read(self._gcs, filters, limit, drivers))

    async def actors(self, *filters: Filter) -> Listing[RayActorDetails]:
        return trimmed_later(await actors.read_details(self._gcs, filters))

    async def placement_groups(self) -> list[RayGroupDetails]:
        return await placement_groups.read_details(self._gcs)

    async def live_groups(self) -> list[RayPlacementGroup]:
        return await placement_groups.read_live(self._gcs)

    async def stranded_groups(self) -> list[RayPlacementGroup]:
        return await placement_groups.read_stranded(self._gcs)

    async def workers(self, *, alive: bool | None = None) -> Listing[RayWorker]:
        return await workers.read(self._gcs, alive)

    async def objects(self) -> Listing[RayObject]:
        return trimmed_later(await raylets.read_objects(self._gcs))

    async def runtime_envs(self) -> Listing[RayRuntimeEnv]:
        return await runtime_envs.read(self._gcs)

    async def node_setups(self) -> dict[str, RayNodeSetup]:
        return await self._gcs.node_setups()

    async def node_stats(self, node_id: str) -> RayNodeStats:
        # A node's address never changes, and finding it lists all nodes.
        async with self._lookup:
            if node_id not in self._nodes:
                self._nodes = await self._gcs.node_setups()
        if (node := self._nodes.get(node_id)) is None:
            raise NotFound(f"Ray has no living node {node_id[:100]!r}.")
        try:
            return await raylets.read_stats(self._gcs, node)
        except Unavailable:
            self._nodes.pop(node_id, None)  # It may have died.
            raise

    async def usage(self) -> RayUsage:
        return await usage.read(self._gcs)
